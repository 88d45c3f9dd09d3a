#include "tally/backend/cpu/convolution/winograd_transforms.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tally/backend/cpu/gemm/gathered_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/backend/cpu/convolution/winograd_transforms.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

template <size_t kSize>
using Line = std::array<FloatVec, kSize>;

// The transforms along one axis. That of a gradient is the transpose of its value's.
Line<4> FromInputs(const Line<4>& x) {
  return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
}
Line<2> ToOutputs(const Line<4>& p) { return {p[0] + p[1] + p[2], p[1] - p[2] - p[3]}; }
Line<4> FromOutputGradients(const Line<2>& y) { return {y[0], y[0] + y[1], y[0] - y[1], -y[1]}; }

Line<4> FromFilter(const Line<3>& w) {
  const FloatVec half(0.5);
  return {w[0], (w[0] + w[2] + w[1]) * half, (w[0] + w[2] - w[1]) * half, w[2]};
}

Line<3> ToFilterGradient(const Line<4>& p) {
  const FloatVec half(0.5);
  const FloatVec middle = (p[1] + p[2]) * half;
  return {p[0] + middle, (p[1] - p[2]) * half, middle + p[3]};
}

// {make(0), make(1), ...}
template <typename Make, size_t... kIndex>
HWY_INLINE auto ArrayOf(std::index_sequence<kIndex...> /*indices*/, const Make& make) {
  return std::array{make(int64_t{kIndex})...};
}

// Transforms a square along both axes, through load(row, column) and store(row, column, value).
template <size_t kFrom, auto kTransform, typename Loader, typename Storer>
HWY_INLINE void TransformSquare(const Loader& load, const Storer& store) {
  constexpr std::make_index_sequence<kFrom> kEach;
  const auto rows = ArrayOf(kEach, [&](int64_t i) HWY_ATTR {
    return kTransform(ArrayOf(kEach, [&](int64_t j) HWY_ATTR { return load(i, j); }));
  });
  constexpr int64_t kTo = std::tuple_size_v<std::remove_cvref_t<decltype(rows[0])>>;
  HWY_UNROLL(4)
  for (int64_t j = 0; j < kTo; ++j) {
    const auto column = kTransform(ArrayOf(kEach, [&](int64_t i) HWY_ATTR { return rows[i][j]; }));
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kTo; ++i) store(i, j, column[i]);
  }
}

// Calls body(pixels, channel, points, count) for each vector of channels of each tile. `pixels` is
// a square of addresses, null outside the image, and `points` starts at the tile's row.
template <int64_t kSide, typename Body>
HWY_INLINE void ForEachTileVector(const TiledImages& images, int64_t begin, int64_t end,
                                  PointMatrices points, const Body& body) {
  const TiledImages in = images;  // No store can change this one.
  int64_t column = begin % in.tiles_across;
  int64_t row = begin / in.tiles_across % in.tiles_down;
  int64_t image = begin / in.tiles_across / in.tiles_down;
  for (int64_t tile = begin; tile < end; ++tile, points.data += points.row_stride) {
    float* pixels[kSide][kSide];
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kSide; ++i) {
      HWY_UNROLL(4)
      for (int64_t j = 0; j < kSide; ++j) {
        const int64_t y = in.top + 2 * row + i;
        const int64_t x = in.left + 2 * column + j;
        const bool inside = y >= 0 && y < in.height && x >= 0 && x < in.width;
        pixels[i][j] =
            inside ? in.data + ((image * in.height + y) * in.width + x) * in.pixel_stride : nullptr;
      }
    }
    ForEachVector(in.channels,
                  [&](int64_t c, int64_t count) HWY_ATTR { body(pixels, c, points, count); });
    if (++column < in.tiles_across) continue;
    column = 0;
    if (++row < in.tiles_down) continue;
    row = 0;
    ++image;
  }
}

template <int64_t kSide, auto kTransform>
HWY_INLINE void PixelsToPoints(const TiledImages& images, int64_t begin, int64_t end,
                               const PointMatrices& points) {
  const auto transform = [](const auto& pixels, int64_t channel, const PointMatrices& to,
                            int64_t count) HWY_ATTR {
    TransformSquare<kSide, kTransform>(
        [&](int64_t i, int64_t j) HWY_ATTR {
          return pixels[i][j] != nullptr ? Load(pixels[i][j] + channel, count) : FloatVec(0);
        },
        [&](int64_t i, int64_t j, FloatVec x) HWY_ATTR { Store(x, to[i * 4 + j] + channel); });
  };
  ForEachTileVector<kSide>(images, begin, end, points, transform);
}

}  // namespace

HWY_FLATTEN void InputsToPointsOnTarget(const TiledImages& images, int64_t begin, int64_t end,
                                        const PointMatrices& points) {
  PixelsToPoints<4, FromInputs>(images, begin, end, points);
}

HWY_FLATTEN void OutputGradientsToPointsOnTarget(const TiledImages& images, int64_t begin,
                                                 int64_t end, const PointMatrices& points) {
  PixelsToPoints<2, FromOutputGradients>(images, begin, end, points);
}

HWY_FLATTEN void PointsToOutputsOnTarget(const TiledImages& images, int64_t begin, int64_t end,
                                         const PointMatrices& points) {
  const auto transform = [](const auto& pixels, int64_t channel, const PointMatrices& from,
                            int64_t count) HWY_ATTR {
    TransformSquare<4, ToOutputs>([&](int64_t i, int64_t j)
                                      HWY_ATTR { return Load(from[i * 4 + j] + channel); },
                                  [&](int64_t i, int64_t j, FloatVec y) HWY_ATTR {
                                    if (pixels[i][j] != nullptr)
                                      Store(y, pixels[i][j] + channel, count);
                                  });
  };
  ForEachTileVector<2>(images, begin, end, points, transform);
}

HWY_FLATTEN void FiltersToPointsOnTarget(const float* taps, float* points, int64_t point_stride) {
  for (int64_t lane = 0; lane < kPanelColumns; lane += kFloatLanes) {
    TransformSquare<3, FromFilter>(
        [&](int64_t i, int64_t j)
            HWY_ATTR { return Load(taps + (i * 3 + j) * kPanelColumns + lane); },
        [&](int64_t i, int64_t j, FloatVec w)
            HWY_ATTR { Store(w, points + (i * 4 + j) * point_stride + lane); });
  }
}

HWY_FLATTEN void PointsToFilterGradientsOnTarget(const float* points, int64_t point_stride,
                                                 float* taps) {
  for (int64_t lane = 0; lane < kPanelColumns; lane += kFloatLanes) {
    TransformSquare<4, ToFilterGradient>(
        [&](int64_t i, int64_t j)
            HWY_ATTR { return Load(points + (i * 4 + j) * point_stride + lane); },
        [&](int64_t i, int64_t j, FloatVec w)
            HWY_ATTR { Store(w, taps + (i * 3 + j) * kPanelColumns + lane); });
  }
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(InputsToPointsOnTarget);
HWY_EXPORT(PointsToOutputsOnTarget);
HWY_EXPORT(OutputGradientsToPointsOnTarget);
HWY_EXPORT(FiltersToPointsOnTarget);
HWY_EXPORT(PointsToFilterGradientsOnTarget);

void InputsToPoints(const TiledImages& images, int64_t begin, int64_t end,
                    const PointMatrices& points) {
  HWY_DYNAMIC_DISPATCH(InputsToPointsOnTarget)(images, begin, end, points);
}

void PointsToOutputs(const TiledImages& images, int64_t begin, int64_t end,
                     const PointMatrices& points) {
  HWY_DYNAMIC_DISPATCH(PointsToOutputsOnTarget)(images, begin, end, points);
}

void OutputGradientsToPoints(const TiledImages& images, int64_t begin, int64_t end,
                             const PointMatrices& points) {
  HWY_DYNAMIC_DISPATCH(OutputGradientsToPointsOnTarget)(images, begin, end, points);
}

void FiltersToPoints(const float* taps, float* points, int64_t point_stride) {
  HWY_DYNAMIC_DISPATCH(FiltersToPointsOnTarget)(taps, points, point_stride);
}

void PointsToFilterGradients(const float* points, int64_t point_stride, float* taps) {
  HWY_DYNAMIC_DISPATCH(PointsToFilterGradientsOnTarget)(points, point_stride, taps);
}

}  // namespace tally::internal
#endif
