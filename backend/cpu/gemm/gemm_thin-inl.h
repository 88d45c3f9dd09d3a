// Products with too few rows or columns to repay packing b, whose columns are contiguous.

// Highway includes this once for each target.
#if defined(TALLY_GEMM_THIN_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_GEMM_THIN_INL_H_
#undef TALLY_GEMM_THIN_INL_H_
#else
#define TALLY_GEMM_THIN_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/gemm_blocks-inl.h"
#include "tally/backend/cpu/gemm/gemm_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE::gemm {

// Computes the transpose of a part, from the transposes of b and a. The contiguous columns of b,
// such as a dense layer's weights, are then read where they lie, and only a and c are rearranged.
// The chains are those of the tiles.
class TurnedProduct {
 public:
  // Whether it moves well under the number of elements that packing b would, and fills its vectors.
  static bool Suits(const Problem& p, const GemmPart& part) {
    constexpr int64_t kMostIdleLanes = 3;
    if (p.packed_b != nullptr || p.b.row_stride != 1 || p.b.column_stride == 1 || !IsOneChain(p) ||
        part.rows > kMostRows ||
        DivideUp(part.rows, kLanes) * kLanes - part.rows > kMostIdleLanes) {
      return false;
    }
    const int64_t passes_over_c = 2 * DivideUp(p.k, DepthFor(p, part));
    return 3 * part.rows * (p.k + passes_over_c * part.columns) <= 2 * p.k * part.columns;
  }

  TurnedProduct(const Problem& p, const GemmPart& part)
      : p_(p), part_(part), prefetches_(p.k * part.columns > 4 * kCachedFloats) {
    strip_.columns = part.rows;
    strip_.c_row_stride = strip_.addend_row_stride = kMostRows;
    strip_.chains = true;
    strip_.prefetches = false;
  }

  void Run() {
    const int64_t depth = DepthFor(p_, part_);
    const int64_t end = part_.first_column + part_.columns;
    for (int64_t l = 0; l < p_.k; l += depth) {
      strip_.depth = std::min(depth, p_.k - l);
      strip_.b = PackRowsOfA(l);
      for (int64_t column = part_.first_column; column < end; column += kBand) {
        MultiplyBand(l, column, std::min(kBand, end - column));
      }
    }
    if (p_.finish != nullptr) {
      (*p_.finish)(part_.first_row, part_.rows, part_.first_column, part_.columns);
    }
  }

 private:
  static constexpr int64_t kMostRows = 64;
  static constexpr int64_t kBand = 48;  // Columns of c.
  static constexpr int64_t kPackedFloats = kBlockDepth * kBlockColumns;

  static View Turned(const View& view) { return {view.data, view.column_stride, view.row_stride}; }

  static int64_t DepthFor(const Problem& p, const GemmPart& part) {
    return EvenPiece(p.k,
                     kPackedFloats / (DivideUp(part.rows, kTileColumns) * kTileColumns) / 8 * 8, 8);
  }

  Panels PackRowsOfA(int64_t l) {
    const View a = Turned(From(p_.a, part_.first_row, l));
    if (part_.rows > kTileColumns) return PackPanels(a, strip_.depth, part_.rows, packed_a_);
    // A narrow panel at the usual stride would use only some of the cache's sets.
    const int64_t stride = DivideUp(part_.rows, kLanes) * kLanes;
    GatherRows(a, strip_.depth, part_.rows, packed_a_, stride);
    return {packed_a_, stride, 0};
  }

  // Asks for the start of the next strip's columns. The processor then follows each by itself.
  void PrefetchColumns(int64_t l, int64_t first) const {
    const int64_t floats = std::min(4 * kLineFloats, strip_.depth);
    for (int64_t j = first; j < std::min(first + kTileRows, p_.n); ++j) {
      for (int64_t i = 0; i < floats; i += kLineFloats)
        __builtin_prefetch(From(p_.b, l + i, j).data);
    }
  }

  void MultiplyBand(int64_t l, int64_t first_column, int64_t columns) {
    float* c = p_.c + part_.first_row * p_.c_row_stride + first_column;
    if (l > 0 || p_.accumulate) {
      GatherRows({c, 1, p_.c_row_stride}, columns, part_.rows, sums_, kMostRows);
    } else {
      for (int64_t j = 0; j < columns; ++j) {
        const Vector start = hn::Set(Floats(), p_.bias != nullptr ? p_.bias[first_column + j] : 0);
        for (int64_t i = 0; i < part_.rows; i += kLanes) {
          hn::Store(start, Floats(), sums_ + j * kMostRows + i);
        }
      }
    }
    for (int64_t j = 0; j < columns; j += StripRows(columns - j)) {
      strip_.a = Turned(From(p_.b, l, first_column + j));
      strip_.addend = strip_.c = sums_ + j * kMostRows;
      if (prefetches_) PrefetchColumns(l, first_column + j + kTileRows);
      MultiplyStrip(StripRows(columns - j), strip_);
    }
    GatherRows({sums_, 1, kMostRows}, part_.rows, columns, c, p_.c_row_stride);
  }

  alignas(64) float packed_a_[kPackedFloats];
  alignas(64) float sums_[kBand * kMostRows];
  const Problem& p_;
  const GemmPart part_;
  const bool prefetches_;
  Strip strip_;
};

// Not inlined, so that the stack holds the blocks of one kind of product at a time.
HWY_NOINLINE inline void MultiplyTurned(const Problem& p, const GemmPart& part) {
  TurnedProduct(p, part).Run();
}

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
inline void MultiplyByDots(const Problem& p, const GemmPart& part) {
  const bool down = part.rows > part.columns;
  const int64_t length = down ? part.rows : part.columns;
  int64_t offset = 0;
  for (; offset + 8 <= length; offset += 8) MultiplyBandByDots<8>(p, part, offset, down);
  for (; offset + 2 <= length; offset += 2) MultiplyBandByDots<2>(p, part, offset, down);
  if (offset < length) MultiplyBandByDots<1>(p, part, offset, down);
  if (p.finish != nullptr) (*p.finish)(part.first_row, part.rows, part.first_column, part.columns);
}

}  // namespace tally::internal::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
