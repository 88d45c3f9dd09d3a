// Copies blocks of a matrix product's operands into the order in which tiles read them.

// Highway includes this once for each target.
#if defined(TALLY_GEMM_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_GEMM_PACK_INL_H_
#undef TALLY_GEMM_PACK_INL_H_
#else
#define TALLY_GEMM_PACK_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE::gemm {

// `to` is aligned, and has room for `count` rounded up to whole vectors.
HWY_INLINE void CopyRun(const float* from, int64_t count, float* to) {
  const Floats d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) hn::Store(hn::LoadU(d, from + i), d, to + i);
  if (i < count) hn::Store(LoadFirst(from + i, count - i), d, to + i);
}

#if HWY_TARGET != HWY_SCALAR
// More than eight columns at a time would evict each other when their stride is a power of two.
using Group = hn::CappedTag<float, 8>;
constexpr int64_t kGroupColumns = hn::MaxLanes(Group());

// Four floats of a column, then four of the fourth column after it, if the vector has room.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadQuads(Tag d, const float* column, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(d, column);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, hn::LoadU(half, column + 4 * stride), hn::LoadU(half, column));
  }
}

// Turns four floats from each of a group of contiguous columns into four rows.
HWY_INLINE void LoadTransposed(const float* from, int64_t stride, hn::Vec<Group> (&rows)[4]) {
  const Group d;
  const hn::Repartition<double, Group> pairs;
  const auto c0 = LoadQuads(d, from, stride);
  const auto c1 = LoadQuads(d, from + stride, stride);
  const auto c2 = LoadQuads(d, from + 2 * stride, stride);
  const auto c3 = LoadQuads(d, from + 3 * stride, stride);
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, c0, c1));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, c2, c3));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, c0, c1));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, c2, c3));
  rows[0] = hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23));
  rows[1] = hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23));
  rows[2] = hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23));
  rows[3] = hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23));
}

HWY_INLINE void TransposeQuads(const float* from, int64_t stride, float* to, int64_t to_stride) {
  hn::Vec<Group> rows[4];
  LoadTransposed(from, stride, rows);
  HWY_UNROLL(4)
  for (int64_t l = 0; l < 4; ++l) hn::StoreU(rows[l], Group(), to + l * to_stride);
}
#endif

// Copies a matrix whose rows are not contiguous to one whose rows are, and start `stride` apart.
HWY_INLINE void GatherRows(const View b, int64_t rows, int64_t columns, float* to, int64_t stride) {
#if HWY_TARGET != HWY_SCALAR
  if (b.row_stride == 1 && rows >= 4 && columns >= kGroupColumns) {
    // The last group and the last quad step back to fit, and copy a few floats again.
    for (int64_t next = 0; next < columns; next += kGroupColumns) {
      const int64_t j = std::min(next, columns - kGroupColumns);
      const float* from = b.data + j * b.column_stride;
      for (int64_t l = 0; l + 4 < rows; l += 4) {
        TransposeQuads(from + l, b.column_stride, to + l * stride + j, stride);
      }
      TransposeQuads(from + rows - 4, b.column_stride, to + (rows - 4) * stride + j, stride);
    }
    return;
  }
#endif
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t l = 0; l < rows; ++l) to[l * stride + j] = *From(b, l, j).data;
  }
}

// Fills one panel from a matrix whose rows are contiguous.
HWY_INLINE void CopyPanel(const View b, int64_t depth, int64_t columns, float* panel) {
  for (int64_t l = 0; l < depth; ++l)
    CopyRun(From(b, l, 0).data, columns, panel + l * kTileColumns);
}

// `packed` has room for `depth` rows of `columns` rounded up to whole panels.
inline Panels PackPanels(const View b, int64_t depth, int64_t columns, float* packed) {
  // Contiguous rows are read in as few streams as the prefetcher follows. A transposition passes
  // over its part of a panel several times, so that has to fit the first-level cache.
  const int64_t band = b.column_stride == 1 ? 8 : 4096 / kTileColumns;
  for (int64_t l = 0; l < depth; l += band) {
    const int64_t rows = std::min(band, depth - l);
    for (int64_t j = 0; j < columns; j += kTileColumns) {
      float* panel = packed + j * depth + l * kTileColumns;
      if (b.column_stride != 1) {
        GatherRows(From(b, l, j), rows, std::min(kTileColumns, columns - j), panel, kTileColumns);
      } else if (columns - j < kTileColumns) {
        CopyPanel(From(b, l, j), rows, columns - j, panel);
      } else {
        CopyPanel(From(b, l, j), rows, kTileColumns, panel);
      }
    }
  }
  return {packed, kTileColumns, kTileColumns * depth};
}

// Brings the contiguous columns of `a` to within `stride` of each other.
inline View PackColumns(const View a, int64_t rows, int64_t depth, int64_t stride, float* packed) {
  for (int64_t l = 0; l < depth; ++l) {
    CopyRun(a.data + l * a.column_stride, rows, packed + l * stride);
  }
  return {packed, 1, stride};
}

}  // namespace tally::internal::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
