#include "tally/backend/cpu/convolution/winograd_transforms.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tally/backend/cpu/convolution/panels.h"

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
template <int64_t kSide>
struct Transforms;

template <>
struct Transforms<2> {
  static Line<4> FromInputs(const Line<4>& x) {
    return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
  }
  static Line<2> ToOutputs(const Line<4>& p) { return {p[0] + p[1] + p[2], p[1] - p[2] - p[3]}; }
  static Line<4> FromOutputGradients(const Line<2>& y) {
    return {y[0], y[0] + y[1], y[0] - y[1], -y[1]};
  }
  static Line<4> FromFilter(const Line<3>& w) {
    const FloatVec half(0.5);
    return {w[0], (w[0] + w[2] + w[1]) * half, (w[0] + w[2] - w[1]) * half, w[2]};
  }
  static Line<3> ToFilterGradient(const Line<4>& p) {
    const FloatVec half(0.5);
    const FloatVec middle = (p[1] + p[2]) * half;
    return {p[0] + middle, (p[1] - p[2]) * half, middle + p[3]};
  }
};

// The points are 0, a, -a, b, -b and infinity. These two round far less than 1 and 2 would.
template <>
struct Transforms<4> {
  static constexpr double kA = 0.625;
  static constexpr double kB = 1.5;
  static constexpr double kAA = kA * kA;
  static constexpr double kBB = kB * kB;

  // The inverses of the divisors in Lagrange's formula.
  static constexpr double kAt0 = 1 / (kAA * kBB);
  static constexpr double kAtA = 1 / (2 * kAA * (kAA - kBB));
  static constexpr double kAtB = 1 / (2 * kBB * (kBB - kAA));

  // x + factor y, and a x + b y.
  static FloatVec Plus(FloatVec x, double factor, FloatVec y) {
    return MultiplyAdd(FloatVec(factor), y, x);
  }
  static FloatVec Mix(double a, FloatVec x, double b, FloatVec y) {
    return Plus(FloatVec(a) * x, b, y);
  }

  static Line<6> FromInputs(const Line<6>& x) {
    const FloatVec even_a = Plus(x[4], -kBB, x[2]);
    const FloatVec odd_a = Plus(x[3], -kBB, x[1]);
    const FloatVec even_b = Plus(x[4], -kAA, x[2]);
    const FloatVec odd_b = Plus(x[3], -kAA, x[1]);
    return {Plus(Plus(x[4], -kAA - kBB, x[2]), kAA * kBB, x[0]),
            Plus(even_a, kA, odd_a),
            Plus(even_a, -kA, odd_a),
            Plus(even_b, kB, odd_b),
            Plus(even_b, -kB, odd_b),
            Plus(Plus(x[5], -kAA - kBB, x[3]), kAA * kBB, x[1])};
  }
  static Line<4> ToOutputs(const Line<6>& p) {
    const FloatVec even_a = p[1] + p[2];
    const FloatVec odd_a = p[1] - p[2];
    const FloatVec even_b = p[3] + p[4];
    const FloatVec odd_b = p[3] - p[4];
    return {Plus(Mix(kAtA, even_a, kAtB, even_b), kAt0, p[0]),
            Mix(kAtA * kA, odd_a, kAtB * kB, odd_b), Mix(kAtA * kAA, even_a, kAtB * kBB, even_b),
            Plus(Plus(p[5], kAtA * kAA * kA, odd_a), kAtB * kBB * kB, odd_b)};
  }
  static Line<6> FromOutputGradients(const Line<4>& y) {
    const FloatVec even_a = Mix(kAtA, y[0], kAtA * kAA, y[2]);
    const FloatVec odd_a = Mix(kAtA * kA, y[1], kAtA * kAA * kA, y[3]);
    const FloatVec even_b = Mix(kAtB, y[0], kAtB * kBB, y[2]);
    const FloatVec odd_b = Mix(kAtB * kB, y[1], kAtB * kBB * kB, y[3]);
    return {FloatVec(kAt0) * y[0], even_a + odd_a, even_a - odd_a,
            even_b + odd_b,        even_b - odd_b, y[3]};
  }
  static Line<6> FromFilter(const Line<3>& w) {
    const FloatVec even_a = Plus(w[0], kAA, w[2]);
    const FloatVec even_b = Plus(w[0], kBB, w[2]);
    return {w[0],
            Plus(even_a, kA, w[1]),
            Plus(even_a, -kA, w[1]),
            Plus(even_b, kB, w[1]),
            Plus(even_b, -kB, w[1]),
            w[2]};
  }
  static Line<3> ToFilterGradient(const Line<6>& p) {
    const FloatVec even_a = p[1] + p[2];
    const FloatVec even_b = p[3] + p[4];
    return {p[0] + even_a + even_b, Mix(kA, p[1] - p[2], kB, p[3] - p[4]),
            Plus(Plus(p[5], kAA, even_a), kBB, even_b)};
  }
};

// {make(0), make(1), ...}
template <typename Make, size_t... kIndex>
HWY_INLINE auto ArrayOf(std::index_sequence<kIndex...> /*indices*/, const Make& make) {
  return std::array{make(int64_t{kIndex})...};
}

// Transforms a square along both axes, through load(row, column) and store(row, column, value).
template <int64_t kFrom, int64_t kTo, auto kTransform, typename Loader, typename Storer>
HWY_INLINE void TransformSquare(const Loader& load, const Storer& store) {
  constexpr std::make_index_sequence<kFrom> kEach;
  hn::Vec<FloatTag> half_done[kTo][kFrom];
  HWY_UNROLL(6)
  for (int64_t j = 0; j < kFrom; ++j) {
    const auto column = kTransform(ArrayOf(kEach, [&](int64_t i) HWY_ATTR { return load(i, j); }));
    HWY_UNROLL(6)
    for (int64_t i = 0; i < kTo; ++i) half_done[i][j] = column[i].raw;
  }
  HWY_UNROLL(6)
  for (int64_t i = 0; i < kTo; ++i) {
    const auto row =
        kTransform(ArrayOf(kEach, [&](int64_t j) HWY_ATTR { return FloatVec(half_done[i][j]); }));
    HWY_UNROLL(6)
    for (int64_t j = 0; j < kTo; ++j) store(i, j, row[j]);
  }
}

// Images are transformed one axis at a time, through a few lines of floats on the stack. Along the
// rows of an image that is a plain loop, which neighbouring tiles share. It alone meets the images'
// type, their edges, and channels that do not fill a vector.
constexpr int64_t kStripChannels = 2 * kPanelColumns;
constexpr int64_t kStripFloats = 18 * kStripChannels;
constexpr int64_t kStripLine = kStripFloats + kPanelColumns;  // A vector may overhang the floats.

// Some tiles that lie side by side, and some of their channels.
struct Strip {
  int64_t tiles, channel, channels;
  PointMatrices points;  // From the first tile's row and the first channel on.
  int64_t top;           // In its image.
  int64_t width;         // In pixels, of which those from `left` to `right` are in the image.
  int64_t left, right;
  int64_t corner;  // The offset of its first element, if that were in the image.
};

// Each tile reaches over `size` pixels.
void ForEachStrip(const TiledImages& images, int64_t size, int64_t begin, int64_t end,
                  const PointMatrices& points, absl::FunctionRef<void(const Strip&)> visit) {
  const int64_t most_tiles =
      (kStripFloats / std::min(images.channels, kStripChannels) - size) / images.side + 1;
  int64_t column = begin % images.tiles_across;
  int64_t row = begin / images.tiles_across % images.tiles_down;
  int64_t image = begin / images.tiles_across / images.tiles_down;
  for (int64_t tile = begin; tile < end;) {
    const int64_t x = images.left + images.side * column;
    Strip strip{.tiles = std::min({most_tiles, end - tile, images.tiles_across - column}),
                .points = points.From(tile - begin),
                .top = images.top + images.side * row};
    strip.width = (strip.tiles - 1) * images.side + size;
    strip.left = std::clamp<int64_t>(-x, 0, strip.width);
    strip.right = std::clamp(images.width - x, strip.left, strip.width);
    strip.corner = ((image * images.height + strip.top) * images.width + x) * images.pixel_stride;
    while (true) {
      strip.channels = std::min(kStripChannels, images.channels - strip.channel);
      visit(strip);
      if ((strip.channel += kStripChannels) >= images.channels) break;
      strip.corner += kStripChannels;
      strip.points.data += kStripChannels;
    }
    tile += strip.tiles;
    if ((column += strip.tiles) < images.tiles_across) continue;
    column = 0;
    if (++row < images.tiles_down) continue;
    row = 0;
    ++image;
  }
}

// Calls body(offset in the images, offset in a line, size) for each contiguous run of the strip's
// first row.
template <typename Body>
HWY_INLINE void ForEachRunOfStrip(const Strip& strip, int64_t pixel_stride, const Body& body) {
  const int64_t pixels = strip.channels == pixel_stride ? strip.right - strip.left : 1;
  for (int64_t pixel = strip.left; pixel < strip.right; pixel += pixels) {
    body(strip.corner + pixel * pixel_stride, pixel * strip.channels, pixels * strip.channels);
  }
}

template <size_t kSize>
HWY_INLINE Line<kSize> LoadLine(const float* from, int64_t stride) {
  return ArrayOf(std::make_index_sequence<kSize>(),
                 [&](int64_t i) HWY_ATTR { return Load(from + i * stride); });
}

template <size_t kSize>
HWY_INLINE void StoreLine(const Line<kSize>& line, float* to, int64_t stride) {
  HWY_UNROLL(6)
  for (size_t i = 0; i < kSize; ++i) Store(line[i], to + static_cast<int64_t>(i) * stride);
}

template <size_t kSize>
HWY_INLINE FloatVec SumOf(const Line<kSize>& line) {
  FloatVec sum = line[0];
  for (size_t i = 1; i < kSize; ++i) sum = sum + line[i];
  return sum;
}

// Fills the lines from left to right, so what a store spills is overwritten. If `kSums`, one more
// line gets the sums down the columns.
template <int64_t kFrom, int64_t kTo, auto kTransform, bool kSums, typename T>
HWY_FLATTEN void TransformDown(const T* data, const TiledImages& images, const Strip strip,
                               float* lines) {
  static constexpr T kPadding[kStripFloats] = {};
  constexpr std::make_index_sequence<kFrom> kEach;
  const int64_t down = images.width * images.pixel_stride;
  const int64_t height = images.height;
  const auto clear = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t k = begin * strip.channels; k < end * strip.channels; k += kFloatLanes) {
      for (int64_t i = 0; i < kTo + (kSums ? 1 : 0); ++i)
        Store(FloatVec(0), lines + i * kStripLine + k);
    }
  };
  clear(0, strip.left);
  ForEachRunOfStrip(
      strip, images.pixel_stride, [&](int64_t from, int64_t to, int64_t size) HWY_ATTR {
        const auto rows = ArrayOf(kEach, [&](int64_t i) {
          return strip.top + i >= 0 && strip.top + i < height ? data + (from + i * down) : kPadding;
        });
        ForEachVector(size, [&](int64_t k, int64_t count) HWY_ATTR {
          const auto x =
              ArrayOf(kEach, [&](int64_t i) HWY_ATTR { return Load(rows[i] + k, count); });
          StoreLine(kTransform(x), lines + to + k, kStripLine);
          if constexpr (kSums) Store(SumOf(x), lines + kTo * kStripLine + to + k);
        });
      });
  clear(strip.right, strip.width);
}

template <int64_t kSide, int64_t kFrom, auto kTransform, bool kSums>
HWY_FLATTEN void TransformAcross(const float* lines, const Strip strip, float* sums) {
  constexpr int64_t kSize = kSide + 2;
  for (int64_t tile = 0; tile < strip.tiles; ++tile) {
    for (int64_t c = 0; c < strip.channels; c += kFloatLanes) {
      const float* from = lines + tile * kSide * strip.channels + c;
      float* to = strip.points.From(tile).data + c;
      HWY_UNROLL(1)
      for (int64_t i = 0; i < kSize;
           ++i, from += kStripLine, to += kSize * strip.points.point_stride) {
        StoreLine(kTransform(LoadLine<kFrom>(from, strip.channels)), to, strip.points.point_stride);
      }
      if constexpr (kSums) {
        float* sum = sums + strip.channel + c;
        Store(Load(sum) + SumOf(LoadLine<kFrom>(from, strip.channels)), sum);
      }
    }
  }
}

template <int64_t kSide, int64_t kFrom, auto kTransform, bool kSums>
void TransformToPoints(const TiledImages& images, int64_t begin, int64_t end,
                       const PointMatrices& points, float* sums) {
  alignas(kCpuAlignment) float lines[(kSide + 3) * kStripLine];
  ForEachStrip(images, kFrom, begin, end, points, [&](const Strip& strip) {
    VisitElements(images.data, [&](const auto* data) {
      TransformDown<kFrom, kSide + 2, kTransform, kSums>(data, images, strip, lines);
    });
    TransformAcross<kSide, kFrom, kTransform, kSums>(lines, strip, sums);
  });
}

// One more line gets the biases. The last vector of a pixel goes first, as it spills into the next.
template <int64_t kSide>
HWY_FLATTEN void RestoreAcross(const Strip strip, const float* biases, float* lines) {
  constexpr int64_t kSize = kSide + 2;
  for (int64_t tile = 0; tile < strip.tiles; ++tile) {
    for (int64_t c = (strip.channels - 1) & -kFloatLanes; c >= 0; c -= kFloatLanes) {
      const float* from = strip.points.From(tile).data + c;
      float* to = lines + tile * kSide * strip.channels + c;
      HWY_UNROLL(1)
      for (int64_t i = 0; i < kSize;
           ++i, to += kStripLine, from += kSize * strip.points.point_stride) {
        StoreLine(Transforms<kSide>::ToOutputs(LoadLine<kSize>(from, strip.points.point_stride)),
                  to, strip.channels);
      }
      StoreLine(LoadLine<kSide>(biases + strip.channel + c, 0), to, strip.channels);
    }
  }
}

template <int64_t kSide, typename T>
HWY_FLATTEN void RestoreDown(const float* lines, const TiledImages& images, const Strip strip,
                             T* data) {
  constexpr int64_t kSize = kSide + 2;
  const int64_t down = images.width * images.pixel_stride;
  const int64_t rows = images.height - strip.top;
  ForEachRunOfStrip(
      strip, images.pixel_stride, [&](int64_t to, int64_t from, int64_t size) HWY_ATTR {
        ForEachVector(size, [&](int64_t k, int64_t count) HWY_ATTR {
          const auto y =
              Transforms<kSide>::ToOutputs(LoadLine<kSize>(lines + from + k, kStripLine));
          const FloatVec bias = Load(lines + kSize * kStripLine + from + k);
          HWY_UNROLL(4)
          for (int64_t i = 0; i < kSide; ++i) {
            if (i < rows) Store(y[i] + bias, data + to + i * down + k, count);
          }
        });
      });
}

template <int64_t kSide>
void TransformOutputs(const TiledImages& images, int64_t begin, int64_t end,
                      const PointMatrices& points, const float* biases) {
  alignas(kCpuAlignment) float lines[(kSide + 3) * kStripLine];
  ForEachStrip(images, kSide, begin, end, points, [&](const Strip& strip) {
    RestoreAcross<kSide>(strip, biases, lines);
    VisitElements(images.data, [&](auto* data) { RestoreDown<kSide>(lines, images, strip, data); });
  });
}

template <int64_t kSide>
HWY_FLATTEN void TransformFilters(const float* taps, int64_t count, bool turned,
                                  PointMatrices points) {
  constexpr int64_t kSize = kSide + 2;
  const int64_t step = turned ? -kPanelColumns : kPanelColumns;
  for (int64_t filter = 0; filter < count; ++filter, points.data += points.row_stride) {
    const float* first = taps + (filter * 9 + (turned ? 8 : 0)) * kPanelColumns;
    for (int64_t lane = 0; lane < kPanelColumns; lane += kFloatLanes) {
      TransformSquare<3, kSize, Transforms<kSide>::FromFilter>(
          [&](int64_t i, int64_t j) HWY_ATTR { return Load(first + (i * 3 + j) * step + lane); },
          [&](int64_t i, int64_t j, FloatVec w)
              HWY_ATTR { Store(w, points[i * kSize + j] + lane); });
    }
  }
}

template <int64_t kSide>
HWY_FLATTEN void TransformFilterGradients(PointMatrices points, int64_t count, float* taps) {
  constexpr int64_t kSize = kSide + 2;
  for (int64_t filter = 0; filter < count; ++filter, points.data += points.row_stride) {
    for (int64_t lane = 0; lane < kPanelColumns; lane += kFloatLanes) {
      TransformSquare<kSize, 3, Transforms<kSide>::ToFilterGradient>(
          [&](int64_t i, int64_t j) HWY_ATTR { return Load(points[i * kSize + j] + lane); },
          [&](int64_t i, int64_t j, FloatVec w)
              HWY_ATTR { Store(w, taps + (filter * 9 + i * 3 + j) * kPanelColumns + lane); });
    }
  }
}

}  // namespace

void InputsToPointsOnTarget(const TiledImages& images, int64_t begin, int64_t end,
                            const PointMatrices& points) {
  const auto transform = images.side == 2
                             ? TransformToPoints<2, 4, Transforms<2>::FromInputs, false>
                             : TransformToPoints<4, 6, Transforms<4>::FromInputs, false>;
  transform(images, begin, end, points, nullptr);
}

void PointsToOutputsOnTarget(const TiledImages& images, int64_t begin, int64_t end,
                             const PointMatrices& points, const float* biases) {
  const auto transform = images.side == 2 ? TransformOutputs<2> : TransformOutputs<4>;
  transform(images, begin, end, points, biases);
}

void OutputGradientsToPointsOnTarget(const TiledImages& images, int64_t begin, int64_t end,
                                     const PointMatrices& points, float* bias_sums) {
  const auto transform = images.side == 2
                             ? TransformToPoints<2, 2, Transforms<2>::FromOutputGradients, true>
                             : TransformToPoints<4, 4, Transforms<4>::FromOutputGradients, true>;
  transform(images, begin, end, points, bias_sums);
}

void FiltersToPointsOnTarget(int64_t side, const float* taps, int64_t count, bool turned,
                             const PointMatrices& points) {
  (side == 2 ? TransformFilters<2> : TransformFilters<4>)(taps, count, turned, points);
}

void PointsToFilterGradientsOnTarget(int64_t side, const PointMatrices& points, int64_t count,
                                     float* taps) {
  (side == 2 ? TransformFilterGradients<2> : TransformFilterGradients<4>)(points, count, taps);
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
                     const PointMatrices& points, const float* biases) {
  HWY_DYNAMIC_DISPATCH(PointsToOutputsOnTarget)(images, begin, end, points, biases);
}

void OutputGradientsToPoints(const TiledImages& images, int64_t begin, int64_t end,
                             const PointMatrices& points, float* bias_sums) {
  HWY_DYNAMIC_DISPATCH(OutputGradientsToPointsOnTarget)(images, begin, end, points, bias_sums);
}

void FiltersToPoints(int64_t side, const float* taps, int64_t count, bool turned,
                     const PointMatrices& points) {
  HWY_DYNAMIC_DISPATCH(FiltersToPointsOnTarget)(side, taps, count, turned, points);
}

void PointsToFilterGradients(int64_t side, const PointMatrices& points, int64_t count,
                             float* taps) {
  HWY_DYNAMIC_DISPATCH(PointsToFilterGradientsOnTarget)(side, points, count, taps);
}

}  // namespace tally::internal
#endif
