// A block of b is packed into panels that stay in the second-level cache. Strips of a few rows of a
// then pass over all the panels, while the next blocks of both are fetched.

#include "tally/backend/cpu/gemm/gemm_kernel.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/backend/cpu/gemm/gemm_kernel.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/gemm_blocks-inl.h"
#include "tally/backend/cpu/gemm/gemm_pack-inl.h"
#include "tally/backend/cpu/gemm/gemm_thin-inl.h"
#include "tally/backend/cpu/gemm/gemm_tile-inl.h"
#include "tally/base/tensor_spec.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace gemm {
namespace {

bool IsCached(int64_t count, int64_t stride) { return count * std::abs(stride) <= kCachedFloats; }

// Whether runs that start this far apart compete for the same few cache sets.
bool Aliases(int64_t stride) { return stride % 512 == 0; }

struct Blocking {
  int64_t depth, columns;
  bool packs_a, packs_b;
};

int64_t PackedOffset(int64_t n, int64_t row, int64_t depth, int64_t column) {
  return PackedFloats(row, n) + depth * column;
}

Blocking ChooseBlocking(const Problem& p, const GemmPart& part) {
  if (p.packed_b != nullptr) return {PackedDepth(p.k), kPackedColumns, false, false};
  const bool b_has_rows = p.b.column_stride == 1;

  // With too few rows to repay packing b, it is read where it lies, in shallow blocks. The limit is
  // lower when its rows share cache sets.
  const bool b_aliases = Aliases(p.b.row_stride);
  if (b_has_rows && !IsCached(p.k, p.b.row_stride) && p.m <= (b_aliases ? 8 : 24) &&
      IsOneChain(p)) {
    return {b_aliases ? 16 : 32, part.columns, false, false};
  }

  // Packing a takes a few cache lines from each of its columns, so fewer and wider blocks win.
  const bool a_is_scattered =
      p.a.row_stride == 1 && !IsCached(std::min(p.k, kBlockDepth), p.a.column_stride);
  const int64_t depth =
      BlockDepth(p, EvenPiece(p.k, a_is_scattered ? kBlockDepth / 2 : kBlockDepth, 8));
  const bool packs_a =
      a_is_scattered && (part.columns > kTileColumns || Aliases(p.a.column_stride));
  if (b_has_rows && IsCached(depth, p.b.row_stride)) return {depth, part.columns, packs_a, false};

  const int64_t panels = kBlockDepth * kBlockColumns / (depth * kTileColumns);
  return {depth, EvenPiece(part.columns, panels * kTileColumns, kTileColumns), packs_a, true};
}

// The rectangle of b that is multiplied in one pass over a part's rows.
struct Block {
  int64_t first_row, depth, first_column, columns;
};

// Computes a part block by block, first down b and then across.
class TiledProduct {
 public:
  TiledProduct(const Problem& p, const GemmPart& part)
      : p_(p), part_(part), blocking_(ChooseBlocking(p, part)) {
    strip_.c_row_stride = p.c_row_stride;
    strip_.chains = IsOneChain(p);
    const int64_t floats = part.rows * part.columns + p.k * (part.rows + part.columns);
    strip_.prefetches = floats > 4 * kCachedFloats && part.rows > 2 * kTileRows;
  }

  void Run() {
    for (Block block = BlockAt(0, part_.first_column); block.columns > 0;) {
      const int64_t end = block.first_row + block.depth;
      const Block next = end < p_.k ? BlockAt(end, block.first_column)
                                    : BlockAt(0, block.first_column + block.columns);
      Multiply(block, next);
      block = next;
    }
  }

 private:
  // It has no columns if it is beyond the part.
  Block BlockAt(int64_t row, int64_t column) const {
    return {row, std::min(blocking_.depth, p_.k - row), column,
            std::min(blocking_.columns, part_.first_column + part_.columns - column)};
  }

  Panels PanelsOf(const Block& block) {
    if (p_.packed_b != nullptr) {
      return {p_.packed_b + PackedOffset(p_.n, block.first_row, block.depth, block.first_column),
              kTileColumns, kTileColumns * block.depth};
    }
    const View b = From(p_.b, block.first_row, block.first_column);
    if (blocking_.packs_b) return PackPanels(b, block.depth, block.columns, packed_b_);
    return {b.data, b.row_stride, kTileColumns};
  }

  Lookahead LookAtB(const Block& block) const {
    if (block.columns == 0 || !blocking_.packs_b) return {};
    return {From(p_.b, block.first_row, block.first_column), block.depth, block.columns};
  }

  // The rows of a from `row` on, as far as `block` meets them.
  Lookahead LookAtA(int64_t row, const Block& block) const {
    if (block.columns == 0) return {};
    return {From(p_.a, row, block.first_row),
            std::min(kBlockRows, part_.first_row + part_.rows - row), block.depth};
  }

  void Multiply(const Block& block, const Block& next) {
    strip_.depth = block.depth;
    strip_.columns = block.columns;
    strip_.b = PanelsOf(block);
    if (strip_.prefetches) strip_.next_b = LookAtB(next);
    const int64_t end = part_.first_row + part_.rows;
    for (int64_t row = part_.first_row; row < end; row += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, end - row);
      if (strip_.prefetches) {
        strip_.next_a =
            row + rows < end ? LookAtA(row + rows, block) : LookAtA(part_.first_row, next);
      }
      MultiplyStrips(row, rows, block);
      if (p_.finish != nullptr && block.first_row + block.depth == p_.k) {
        (*p_.finish)(row, rows, block.first_column, block.columns);
      }
    }
  }

  void MultiplyStrips(int64_t first_row, int64_t rows, const Block& block) {
    View a = From(p_.a, first_row, block.first_row);
    if (blocking_.packs_a) a = PackColumns(a, rows, block.depth, kBlockRows, packed_a_);
    // The first block adds the bias to its sums, and each later one adds the sums so far.
    const bool adds_c = block.first_row > 0 || p_.accumulate;
    const float* bias = p_.bias != nullptr ? p_.bias + block.first_column : nullptr;
    strip_.addend_row_stride = adds_c ? p_.c_row_stride : 0;
    for (int64_t r = 0; r < rows; r += StripRows(rows - r)) {
      strip_.a = From(a, r, 0);
      strip_.c = p_.c + (first_row + r) * p_.c_row_stride + block.first_column;
      strip_.addend = adds_c ? strip_.c : bias;
      MultiplyStrip(StripRows(rows - r), strip_);
    }
  }

  alignas(64) float packed_a_[kBlockRows * kBlockDepth];
  alignas(64) float packed_b_[kBlockDepth * kBlockColumns];
  const Problem& p_;
  const GemmPart part_;
  const Blocking blocking_;
  Strip strip_;
};

HWY_NOINLINE void MultiplyInBlocks(const Problem& p, const GemmPart& part) {
  TiledProduct(p, part).Run();
}

}  // namespace
}  // namespace gemm

void MultiplyPartOnTarget(const GemmProblem<float>& whole, const GemmPart& part) {
  if (PrefersDots(whole)) return gemm::MultiplyByDots(whole, part);
  if (gemm::TurnedProduct::Suits(whole, part)) return gemm::MultiplyTurned(whole, part);
  GemmPart rest = part;
#if HWY_TARGET != HWY_SCALAR
  if (part.rows <= gemm::kFewRows && part.columns >= gemm::kGroupColumns &&
      whole.packed_b == nullptr && whole.a.column_stride == 1 && whole.b.row_stride == 1) {
    rest.columns %= gemm::kGroupColumns;
    rest.first_column += part.columns - rest.columns;
    gemm::MultiplyFewRows(
        whole, {part.first_row, part.rows, part.first_column, part.columns - rest.columns});
  }
#endif
  if (rest.columns > 0) gemm::MultiplyInBlocks(whole, rest);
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
