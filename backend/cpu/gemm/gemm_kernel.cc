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
#include "tally/backend/cpu/gemm/gemm_pack-inl.h"
#include "tally/backend/cpu/gemm/gemm_tile-inl.h"
#include "tally/base/tensor_spec.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace gemm {
namespace {

using Problem = GemmProblem<float>;

// The packed blocks are on the stack: kBlockRows of a and kBlockColumns of b at full depth. That is
// 176 KiB, or 304 with AVX-512, whose processors have larger caches.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockRows = 48;
constexpr int64_t kBlockColumns = kLanes == 16 ? 256 : 128;
static_assert(kBlockRows % kTileRows == 0 && kBlockRows % kLanes == 0);
static_assert(kBlockColumns % kTileColumns == 0 && kPackedColumns % kTileColumns == 0);

// A block that spans no more floats than the first-level cache holds is fast enough where it lies.
constexpr int64_t kCachedFloats = 8192;

// The size of the fewest even pieces that cover `size`, in multiples of `grain` as `limit` is.
int64_t EvenPiece(int64_t size, int64_t limit, int64_t grain) {
  if (size <= limit) return size;
  return DivideUp(size, DivideUp(size, limit) * grain) * grain;
}

// Avoids leaving one or two rows, whose sums are too few to hide a multiply-add's latency.
int64_t StripRows(int64_t rows_left) {
  if (rows_left <= kTileRows) return rows_left;
  return rows_left <= kTileRows + 2 ? 4 : kTileRows;
}

bool IsCached(int64_t count, int64_t stride) { return count * std::abs(stride) <= kCachedFloats; }

// Whether runs that start this far apart compete for the same few cache sets.
bool Aliases(int64_t stride) { return stride % 512 == 0; }

struct Blocking {
  int64_t depth, columns;
  bool packs_a, packs_b;
};

// A packed factor is a series of blocks of this depth, each a row of panels.
int64_t PackedDepth(int64_t k) { return EvenPiece(k, kBlockDepth, 8); }

int64_t PackedOffset(int64_t n, int64_t row, int64_t depth, int64_t column) {
  return PackedFloats(row, n) + depth * column;
}

// Whether each sum is one chain, which any depth of blocks leaves the same. The error of a chain
// grows with its length, so a longer sum has a chain for each block, of a depth that k decides.
bool IsOneChain(const Problem& p) {
  constexpr int64_t kLongestChain = 4096;
  return p.in_order || p.k <= kLongestChain;
}

int64_t BlockDepth(const Problem& p, int64_t preferred) {
  return IsOneChain(p) ? preferred : PackedDepth(p.k);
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

#if HWY_TARGET != HWY_SCALAR
// With this few rows, packing the contiguous columns of b would cost more than multiplying them. So
// they are transposed in registers. The chains are those of the tiles.
constexpr int64_t kFewRows = 4;
constexpr int64_t kBandColumns = 4 * kGroupColumns;  // Enough chains to hide their latency.

// Adds `depth` terms to the sums of a group of columns, whose rows are kBandColumns apart.
template <int64_t kRows>
HWY_INLINE void MultiplyGroup(const View a, const View b, int64_t depth, bool chains, float* sums) {
  const Group d;
  hn::Vec<Group> totals[kRows];
  HWY_UNROLL(4)
  for (int64_t r = 0; r < kRows; ++r) {
    totals[r] = chains ? hn::Load(d, sums + r * kBandColumns) : hn::Zero(d);
  }
  const auto add = [&](int64_t l, hn::Vec<Group> row) HWY_ATTR {
    HWY_UNROLL(4)
    for (int64_t r = 0; r < kRows; ++r) {
      totals[r] = hn::MulAdd(hn::Set(d, a.data[r * a.row_stride + l]), row, totals[r]);
    }
  };
  int64_t l = 0;
  for (; l + 4 <= depth; l += 4) {
    hn::Vec<Group> rows[4];
    LoadTransposed(b.data + l, b.column_stride, rows);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < 4; ++i) add(l + i, rows[i]);
  }
  for (; l < depth; ++l) {
    float row[kGroupColumns];
    for (int64_t j = 0; j < kGroupColumns; ++j) row[j] = b.data[l + j * b.column_stride];
    add(l, hn::LoadU(d, row));
  }
  HWY_UNROLL(4)
  for (int64_t r = 0; r < kRows; ++r) {
    float* to = sums + r * kBandColumns;
    hn::Store(chains ? totals[r] : hn::Add(totals[r], hn::Load(d, to)), d, to);
  }
}

// `part` has at most kRows rows, and whole groups of columns.
template <int64_t kRows = kFewRows>
HWY_NOINLINE void MultiplyFewRows(const Problem& p, const GemmPart& part) {
  if constexpr (kRows > 1) {
    if (part.rows < kRows) return MultiplyFewRows<kRows - 1>(p, part);
  }
  const bool chains = IsOneChain(p);
  const int64_t depth = BlockDepth(p, kLineFloats);
  const int64_t end = part.first_column + part.columns;
  for (int64_t column = part.first_column; column < end; column += kBandColumns) {
    const int64_t columns = std::min(kBandColumns, end - column);
    const auto c = [&](int64_t r) { return p.c + (part.first_row + r) * p.c_row_stride + column; };
    HWY_ALIGN float sums[kRows * kBandColumns] = {};
    for (int64_t r = 0; r < kRows && (p.accumulate || p.bias != nullptr); ++r) {
      std::copy_n(p.accumulate ? c(r) : p.bias + column, columns, sums + r * kBandColumns);
    }
    for (int64_t l = 0; l < p.k; l += depth) {
      const View a{p.a.data + part.first_row * p.a.row_stride + l, p.a.row_stride, 1};
      for (int64_t j = 0; j < columns; j += kGroupColumns) {
        MultiplyGroup<kRows>(a, From(p.b, l, column + j), std::min(depth, p.k - l), chains,
                             sums + j);
      }
    }
    for (int64_t r = 0; r < kRows; ++r) std::copy_n(sums + r * kBandColumns, columns, c(r));
  }
  if (p.finish != nullptr) (*p.finish)(part.first_row, kRows, part.first_column, part.columns);
}
#endif

// Computes `kCount` elements from c[i, j] on, down its column or along its row. The bits are the
// same.
template <int64_t kCount>
void MultiplyRunByDots(const Problem& p, int64_t i, int64_t j, bool down) {
  const float* row = From(p.a, i, 0).data;
  const float* column = From(p.b, 0, j).data;
  float sums[kCount];
  DotProducts<kCount>(down ? column : row, down ? row : column,
                      down ? p.a.row_stride : p.b.column_stride, p.k, sums);
  for (const float sum : sums) {
    float& c = p.c[i * p.c_row_stride + j];
    c = p.accumulate ? sum + c : p.bias != nullptr ? sum + p.bias[j] : sum;
    ++(down ? i : j);
  }
}

// Computes `kCount` rows of a part, or else columns, starting `offset` from its first.
template <int64_t kCount>
void MultiplyBandByDots(const Problem& p, const GemmPart& part, int64_t offset, bool down) {
  for (int64_t run = 0; run < (down ? part.columns : part.rows); ++run) {
    MultiplyRunByDots<kCount>(p, part.first_row + (down ? offset : run),
                              part.first_column + (down ? run : offset), down);
  }
}

// Takes the longer side in bands, whose sums hide each other's latency.
void MultiplyByDots(const Problem& p, const GemmPart& part) {
  const bool down = part.rows > part.columns;
  const int64_t length = down ? part.rows : part.columns;
  int64_t offset = 0;
  for (; offset + 8 <= length; offset += 8) MultiplyBandByDots<8>(p, part, offset, down);
  for (; offset + 2 <= length; offset += 2) MultiplyBandByDots<2>(p, part, offset, down);
  if (offset < length) MultiplyBandByDots<1>(p, part, offset, down);
  if (p.finish != nullptr) (*p.finish)(part.first_row, part.rows, part.first_column, part.columns);
}

}  // namespace
}  // namespace gemm

void MultiplyPartOnTarget(const GemmProblem<float>& whole, const GemmPart& part) {
  if (PrefersDots(whole)) return gemm::MultiplyByDots(whole, part);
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
  if (rest.columns > 0) gemm::TiledProduct(whole, rest).Run();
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
