// A block of b is packed into panels that stay in the second-level cache. Strips of a few rows of a
// then pass over all the panels.

#include "tally/backend/cpu/gemm_kernel.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/backend/cpu/gemm_kernel.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/gemm_pack-inl.h"
#include "tally/backend/cpu/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace gemm {
namespace {

using Problem = GemmProblem<float>;

// The packed blocks take 240 KiB of stack: kBlockRows of a and kBlockColumns of b at full depth.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockRows = 48;
constexpr int64_t kBlockColumns = 192;
static_assert(kBlockRows % kTileRows == 0 && kBlockRows % kLanes == 0);
static_assert(kBlockColumns % kTileColumns == 0 && kPackedColumns % kTileColumns == 0);

// A block that spans no more floats than the first-level cache holds is fast enough where it lies.
constexpr int64_t kCachedFloats = 8192;

// The size of the fewest even pieces that cover `size`, in multiples of `grain` as `limit` is.
int64_t EvenPiece(int64_t size, int64_t limit, int64_t grain) {
  if (size <= limit) return size;
  const int64_t step = (size + limit - 1) / limit * grain;
  return (size + step - 1) / step * grain;
}

// Avoids leaving one or two rows, whose sums are too few to hide a multiply-add's latency.
int64_t StripRows(int64_t rows_left) {
  if (rows_left <= kTileRows) return rows_left;
  return rows_left <= kTileRows + 2 ? 4 : kTileRows;
}

bool IsCached(int64_t count, int64_t stride) { return count * std::abs(stride) <= kCachedFloats; }

struct Blocking {
  int64_t depth, columns;
  bool packs_a, packs_b;
};

// A packed factor is a series of blocks of this depth, each a row of panels.
int64_t PackedDepth(int64_t k) { return EvenPiece(k, kBlockDepth, 8); }

int64_t PackedOffset(int64_t n, int64_t row, int64_t depth, int64_t column) {
  return PackedFloats(row, n) + depth * column;
}

// The depth orders the sums, so it must not depend on the part.
Blocking ChooseBlocking(const Problem& p, const GemmPart& part) {
  if (p.packed_b != nullptr) return {PackedDepth(p.k), kPackedColumns, false, false};
  const bool b_has_rows = p.b.column_stride == 1;

  // Too few rows to repay a copy of b stream it in shallow blocks. That holds for fewer of them
  // when its rows share cache sets.
  const bool b_aliases = p.b.row_stride % 512 == 0;
  if (b_has_rows && !IsCached(p.k, p.b.row_stride) && p.m <= (b_aliases ? 8 : 24)) {
    return {b_aliases ? 16 : 32, part.columns, false, false};
  }

  // Packing a takes a few cache lines from each of its columns, so fewer and wider blocks win.
  const bool a_is_scattered =
      p.a.row_stride == 1 && !IsCached(std::min(p.k, kBlockDepth), p.a.column_stride);
  const int64_t depth = EvenPiece(p.k, a_is_scattered ? kBlockDepth / 2 : kBlockDepth, 8);
  const bool packs_a = a_is_scattered && part.columns > kTileColumns;
  if (b_has_rows && IsCached(depth, p.b.row_stride)) return {depth, part.columns, packs_a, false};

  const int64_t panels = kBlockDepth * kBlockColumns / (depth * kTileColumns);
  return {depth, EvenPiece(part.columns, panels * kTileColumns, kTileColumns), packs_a, true};
}

void MultiplyByTiles(const Problem& p, const GemmPart& part) {
  alignas(64) float packed_a[kBlockRows * kBlockDepth];
  alignas(64) float packed_b[kBlockDepth * kBlockColumns];
  const Blocking block = ChooseBlocking(p, part);
  const int64_t end_row = part.first_row + part.rows;
  const int64_t end_column = part.first_column + part.columns;

  Strip strip{};
  strip.c_row_stride = p.c_row_stride;
  for (int64_t j = part.first_column; j < end_column; j += block.columns) {
    strip.columns = std::min(block.columns, end_column - j);
    const float* bias = p.bias != nullptr ? p.bias + j : nullptr;
    for (int64_t l = 0; l < p.k; l += block.depth) {
      strip.depth = std::min(block.depth, p.k - l);
      const View b = From(p.b, l, j);
      if (p.packed_b != nullptr) {
        strip.b = {p.packed_b + PackedOffset(p.n, l, strip.depth, j), kTileColumns,
                   kTileColumns * strip.depth};
      } else {
        strip.b = block.packs_b ? PackPanels(b, strip.depth, strip.columns, packed_b)
                                : Panels{b.data, b.row_stride, kTileColumns};
      }
      // The first block adds the bias to its sums, and each later one adds the sums so far.
      const bool adds_c = l > 0 || p.accumulate;
      strip.addend_row_stride = adds_c ? p.c_row_stride : 0;
      for (int64_t i = part.first_row; i < end_row; i += kBlockRows) {
        const int64_t rows = std::min(kBlockRows, end_row - i);
        View a = From(p.a, i, l);
        if (block.packs_a) a = PackColumns(a, rows, strip.depth, kBlockRows, packed_a);
        for (int64_t r = 0; r < rows; r += StripRows(rows - r)) {
          strip.a = From(a, r, 0);
          strip.c = p.c + (i + r) * p.c_row_stride + j;
          strip.addend = adds_c ? strip.c : bias;
          MultiplyStrip(StripRows(rows - r), strip);
        }
        if (p.finish != nullptr && l + strip.depth == p.k) (*p.finish)(i, rows, j, strip.columns);
      }
    }
  }
}

// Whether a's rows and b's columns are contiguous, and too few of either to repay a transposition.
bool PrefersDots(const Problem& p) {
  if (p.a.column_stride != 1 || p.b.row_stride != 1 || p.packed_b != nullptr) return false;
  return (p.m <= 8 && p.k >= 32 * p.m) || (p.n <= 4 && p.k >= 32 * p.n);
}

template <int64_t kCount>
void MultiplyColumnsByDots(const Problem& p, const GemmPart& part, int64_t j) {
  for (int64_t i = part.first_row; i < part.first_row + part.rows; ++i) {
    float* c = p.c + i * p.c_row_stride + j;
    float sums[kCount];
    DotProducts<kCount>(From(p.a, i, 0).data, From(p.b, 0, j).data, p.b.column_stride, p.k, sums);
    const float* addend = p.bias != nullptr ? p.bias + j : nullptr;
    if (p.accumulate) addend = c;
    for (int64_t v = 0; v < kCount; ++v) c[v] = addend != nullptr ? sums[v] + addend[v] : sums[v];
  }
}

void MultiplyByDots(const Problem& p, const GemmPart& part) {
  const int64_t end = part.first_column + part.columns;
  int64_t j = part.first_column;
  for (; j + 8 <= end; j += 8) MultiplyColumnsByDots<8>(p, part, j);
  for (; j + 2 <= end; j += 2) MultiplyColumnsByDots<2>(p, part, j);
  if (j < end) MultiplyColumnsByDots<1>(p, part, j);
  if (p.finish != nullptr) (*p.finish)(part.first_row, part.rows, part.first_column, part.columns);
}

}  // namespace
}  // namespace gemm

void MultiplyPartOnTarget(const GemmProblem<float>& whole, const GemmPart& part) {
  if (gemm::PrefersDots(whole)) return gemm::MultiplyByDots(whole, part);
  gemm::MultiplyByTiles(whole, part);
}

void PackPartOnTarget(const MatrixView<float>& b, int64_t k, int64_t n, int64_t begin, int64_t end,
                      float* packed) {
  const int64_t block_depth = gemm::PackedDepth(k);
  for (int64_t l = 0; l < k; l += block_depth) {
    const int64_t depth = std::min(block_depth, k - l);
    gemm::PackPanels(gemm::From(b, l, begin), depth, end - begin,
                     packed + gemm::PackedOffset(n, l, depth, begin));
  }
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(MultiplyPartOnTarget);
HWY_EXPORT(PackPartOnTarget);

void MultiplyPart(const GemmProblem<float>& whole, const GemmPart& part) {
  HWY_DYNAMIC_DISPATCH(MultiplyPartOnTarget)(whole, part);
}

void PackPart(const MatrixView<float>& b, int64_t k, int64_t n, int64_t begin, int64_t end,
              float* packed) {
  HWY_DYNAMIC_DISPATCH(PackPartOnTarget)(b, k, n, begin, end, packed);
}

}  // namespace tally::internal
#endif
