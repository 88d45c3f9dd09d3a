// The innermost loops of the matrix product, which sum a tile of c in registers.

// Highway includes this once for each target.
#if defined(TALLY_GEMM_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_GEMM_TILE_INL_H_
#undef TALLY_GEMM_TILE_INL_H_
#else
#define TALLY_GEMM_TILE_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/gemm.h"
#include "tally/backend/cpu/gemm/gemm_kernel.h"
#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE::gemm {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using View = MatrixView<float>;

constexpr int64_t kLanes = hn::MaxLanes(Floats());

// A tile's sums take three quarters of the registers: 24 with AVX-512, 12 with AVX2.
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

inline View From(const View& view, int64_t row, int64_t column) {
  return {view.data + row * view.row_stride + column * view.column_stride, view.row_stride,
          view.column_stride};
}

// Touches only the first `count` floats. Other targets' masks access the whole vector.
HWY_INLINE Vector LoadFirst(const float* from, int64_t count) {
#if HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
#else
  HWY_ALIGN float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return hn::Load(Floats(), lanes);
#endif
}

// The same for a store. AVX2's masked one is slower than several short ones on AMD's processors.
HWY_INLINE void StoreFirst(Vector vector, int64_t count, float* to) {
#if HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(vector, hn::FirstN(Floats(), count), Floats(), to);
#else
  Store(vector, to, count);
#endif
}

// b as a row of panels, each kTileColumns wide with contiguous rows.
struct Panels {
  const float* data;
  int64_t row_stride, panel_stride;
};

// c = a b + addend, for at most kTileRows rows.
struct Strip {
  int64_t depth, columns;
  View a;
  Panels b;
  const float* addend;  // May be null.
  int64_t addend_row_stride;
  bool chains;  // Whether the sums start from the addend, or are added to it at the end.
  float* c;
  int64_t c_row_stride;
  bool prefetches;
  Lookahead next_a, next_b;  // Each tile advances them.
};

// The tile at `column`. If it is ragged, its last vector ends where the strip does.
template <int64_t kRows, int64_t kVectors, bool kRagged>
HWY_INLINE void MultiplyTile(const Strip& strip, int64_t column) {
  const Floats d;
  const int64_t last_lanes = strip.columns - column - (kVectors - 1) * kLanes;
  const float* a = strip.a.data;
  const float* b = strip.b.data + column / kTileColumns * strip.b.panel_stride;
  float* c = strip.c + column;

  const auto addend = [&](int64_t r, int64_t v) HWY_ATTR {
    const float* from = strip.addend + r * strip.addend_row_stride + column + v * kLanes;
    return kRagged && v == kVectors - 1 ? LoadFirst(from, last_lanes) : hn::LoadU(d, from);
  };

  Vector sums[kRows][kVectors];
  HWY_UNROLL(6)
  for (int64_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  if (strip.addend != nullptr && strip.chains) {
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = addend(r, v);
    }
  }

  int64_t left = strip.depth;
  do {
    Vector row[kVectors];
    HWY_UNROLL(4)
    for (int64_t v = 0; v < kVectors; ++v) {
      const float* from = b + v * kLanes;
      row[v] = kRagged && v == kVectors - 1 ? LoadFirst(from, last_lanes) : hn::LoadU(d, from);
    }
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      const Vector factor = hn::Set(d, a[r * strip.a.row_stride]);
      HWY_UNROLL(4)
      for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, row[v], sums[r][v]);
    }
    a += strip.a.column_stride;
    b += strip.b.row_stride;
  } while (--left > 0);

  // Every load precedes the stores, which it would wait for when rows are 4 KiB apart.
  if (strip.addend != nullptr && !strip.chains) {
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = hn::Add(sums[r][v], addend(r, v));
    }
  }
  HWY_UNROLL(6)
  for (int64_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int64_t v = 0; v < kVectors; ++v) {
      float* to = c + r * strip.c_row_stride + v * kLanes;
      if (kRagged && v == kVectors - 1) {
        StoreFirst(sums[r][v], last_lanes, to);
      } else {
        hn::StoreU(sums[r][v], d, to);
      }
    }
  }
}

// The last tile of a strip, in as few vectors as cover it.
template <int64_t kRows, int64_t kVectors = kTileVectors>
HWY_NOINLINE void MultiplyEdge(const Strip& HWY_RESTRICT strip, int64_t column) {
  if constexpr (kVectors > 1) {
    if (strip.columns - column <= (kVectors - 1) * kLanes) {
      return MultiplyEdge<kRows, kVectors - 1>(strip, column);
    }
  }
  MultiplyTile<kRows, kVectors, true>(strip, column);
}

// Asks for the next tile's place in c, which may be in the next strip, and for a little of the next
// blocks. They arrive while this tile is summed.
template <int64_t kRows>
HWY_INLINE void Prefetch(Strip& strip, int64_t column) {
  const int64_t next =
      column + kTileColumns < strip.columns ? column + kTileColumns : kRows * strip.c_row_stride;
  for (int64_t r = 0; r < kRows; ++r) {
    for (int64_t j = 0; j < kTileColumns; j += kLineFloats) {
      __builtin_prefetch(strip.c + r * strip.c_row_stride + next + j);
    }
  }
  for (int64_t v = 0; v < kTileVectors; v += 2) {
    strip.next_a.Step();
    strip.next_b.Step();
  }
}

template <int64_t kRows>
HWY_NOINLINE void MultiplyRows(Strip& HWY_RESTRICT strip) {
  int64_t column = 0;
  for (; column + kTileColumns <= strip.columns; column += kTileColumns) {
    if (strip.prefetches) Prefetch<kRows>(strip, column);
    MultiplyTile<kRows, kTileVectors, false>(strip, column);
  }
  if (column < strip.columns) MultiplyEdge<kRows>(strip, column);
}

template <int64_t kRows = kTileRows>
HWY_INLINE void MultiplyStrip(int64_t rows, Strip& strip) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return MultiplyStrip<kRows - 1>(rows, strip);
  }
  MultiplyRows<kRows>(strip);
}

// The dot products of `x` with `kCount` vectors that start `stride` apart at `y`.
template <int64_t kCount>
HWY_INLINE void DotProducts(const float* x, const float* y, int64_t stride, int64_t size,
                            float* results) {
  const Floats d;
  Vector sums[kCount];
  HWY_UNROLL(8)
  for (Vector& sum : sums) sum = hn::Zero(d);
  int64_t l = 0;
  for (; l + kLanes <= size; l += kLanes) {
    const Vector factor = hn::LoadU(d, x + l);
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kCount; ++i) {
      sums[i] = hn::MulAdd(factor, hn::LoadU(d, y + i * stride + l), sums[i]);
    }
  }
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kCount; ++i) {
    if (l < size) {
      sums[i] =
          hn::MulAdd(LoadFirst(x + l, size - l), LoadFirst(y + i * stride + l, size - l), sums[i]);
    }
    results[i] = hn::GetLane(hn::SumOfLanes(d, sums[i]));
  }
}

}  // namespace tally::internal::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
