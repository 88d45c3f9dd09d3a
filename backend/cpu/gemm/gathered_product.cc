#include "tally/backend/cpu/gemm/gathered_product.h"

#include <algorithm>
#include <cstdint>
#include <iterator>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/backend/cpu/gemm/gathered_product.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/gemm_pack-inl.h"
#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

using Floats = hn::CappedTag<float, kPanelColumns>;
using Vector = hn::Vec<Floats>;

constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE const float* ColumnOfB(const GatheredProduct& p, int64_t column) {
  return p.b + column / kPanelColumns * p.b_panel_stride + column % kPanelColumns;
}

// Adds to `sums`, which stay in registers, the products of some rows of a with columns of b.
template <typename Tag, int64_t kRows, int64_t kVectors>
HWY_INLINE void SumTile(Tag d, const GatheredProduct& p, const int64_t* rows, const float* b,
                        hn::Vec<Tag> (&sums)[kRows][kVectors]) {
  const float* a[kRows];
  HWY_UNROLL(9)
  for (int64_t r = 0; r < kRows; ++r) {
    const float* row = p.a + rows[r];
    asm("" : "+r"(row));  // Else GCC keeps the offsets, and adds p.a to each in the loop.
    a[r] = row;
  }
  const int64_t next_vector = kLanes == kPanelColumns ? p.b_panel_stride : kLanes;
  const int64_t* offset = p.depth.data();
  const int64_t* const end = offset + p.depth.size();
  do {
    hn::Vec<Tag> factors[kVectors];
    HWY_UNROLL(2)
    for (int64_t v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(d, b + v * next_vector);
    HWY_UNROLL(9)
    for (int64_t r = 0; r < kRows; ++r) {
      const auto value = hn::Set(d, a[r][*offset]);
      HWY_UNROLL(2)
      for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(value, factors[v], sums[r][v]);
    }
    b += p.b_row_stride;
  } while (++offset != end);
}

// All the rows of `kVectors` vectors of columns. A tile that overhangs the last row repeats it.
template <int64_t kRows, int64_t kVectors, bool kAdds, typename Tag = Floats>
HWY_NOINLINE HWY_FLATTEN void MultiplyColumns(const GatheredProduct& product, int64_t column,
                                              const float* bias) {
  const Tag d;
  const GatheredProduct p = product;  // No store can change this one.
  const float* b = ColumnOfB(p, column);
  const auto last_lanes =
      hn::FirstN(d, std::min(p.columns - column - (kVectors - 1) * kLanes, kLanes));
  const int64_t* rows = p.rows.data();
  const int64_t* c_rows = p.c_rows;
  int64_t last_rows[kRows];
  for (int64_t left = std::ssize(p.rows); left > 0; left -= kRows, rows += kRows, c_rows += kRows) {
    if (left < kRows) {
      for (int64_t r = 0; r < kRows; ++r) last_rows[r] = rows[std::min(r, left - 1)];
      rows = last_rows;
    }
    hn::Vec<Tag> sums[kRows][kVectors];
    const auto start = [&](const auto& first_of) HWY_ATTR {
      HWY_UNROLL(9)
      for (int64_t r = 0; r < kRows; ++r) {
        HWY_UNROLL(2)
        for (int64_t v = 0; v < kVectors; ++v) {
          sums[r][v] = kAdds ? hn::Zero(d) : hn::LoadU(d, first_of(r) + column + v * kLanes);
        }
      }
    };
    if (kAdds || bias != nullptr) {
      start([&](int64_t /*r*/) { return bias; });
    } else {
      start([&](int64_t r) { return p.c + c_rows[std::min(r, left - 1)]; });
    }
    SumTile(d, p, rows, b, sums);
    HWY_UNROLL(9)
    for (int64_t r = 0; r < kRows; ++r) {
      if (r == left) return;
      float* c = p.c + column + c_rows[r];
      HWY_UNROLL(2)
      for (int64_t v = 0; v < kVectors; ++v) {
        auto sum = sums[r][v];
        if constexpr (kAdds) {
          if (v == kVectors - 1) sum = hn::IfThenElseZero(last_lanes, sum);
          sum = hn::Add(sum, hn::LoadU(d, c + v * kLanes));
        }
        hn::StoreU(sum, d, c + v * kLanes);
      }
    }
  }
}

// Tiles of four rows finish what tiles of six would overhang by more.
template <bool kAdds>
void MultiplyTwoVectors(const GatheredProduct& p, int64_t column, const float* bias) {
  // How many rows go to tiles of four, by the remainder of six. One or two left over take a tile of
  // six with them, so that they fill two of four.
  constexpr size_t kLastRows[] = {0, 7, 8, 3, 4, 0};
  const size_t last = std::min(kLastRows[p.rows.size() % 6], p.rows.size());
  if (last == 0) return MultiplyColumns<6, 2, kAdds>(p, column, bias);
  GatheredProduct part = p;
  part.rows = p.rows.first(p.rows.size() - last);
  MultiplyColumns<6, 2, kAdds>(part, column, bias);
  part.c_rows += part.rows.size();
  part.rows = p.rows.last(last);
  MultiplyColumns<4, 2, kAdds>(part, column, bias);
}

// Some processors take twice as long over the widest vectors, so few columns get half of one.
template <bool kAdds>
void MultiplyLastVector(const GatheredProduct& p, int64_t column, const float* bias) {
  if constexpr (kLanes == kPanelColumns) {
    if (p.columns - column <= kLanes / 2) {
      return MultiplyColumns<9, 1, kAdds, hn::Half<Floats>>(p, column, bias);
    }
  }
  MultiplyColumns<9, 1, kAdds>(p, column, bias);
}

// The last columns go first, so that what they spill into the next row is overwritten.
template <bool kAdds>
void MultiplyAllColumns(const GatheredProduct& p, const float* bias) {
  int64_t vectors = (p.columns + kLanes - 1) / kLanes;
  if (vectors % 2 == 1) MultiplyLastVector<kAdds>(p, --vectors * kLanes, bias);
  for (; vectors > 0; vectors -= 2) MultiplyTwoVectors<kAdds>(p, (vectors - 2) * kLanes, bias);
}

// Element l of each run goes to rows[l]. The last quad steps back to fit.
HWY_INLINE void TransposeLine(const float* from, int64_t stride, int64_t count, int64_t size,
                              float* const* rows) {
  int64_t column = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; size >= 4 && column + gemm::kGroupColumns <= count; column += gemm::kGroupColumns) {
    for (int64_t next = 0; next < size; next += 4) {
      const int64_t l = std::min(next, size - 4);
      hn::Vec<gemm::Group> quad[4];
      gemm::LoadTransposed(from + column * stride + l, stride, quad);
      HWY_UNROLL(4)
      for (int64_t i = 0; i < 4; ++i) hn::StoreU(quad[i], gemm::Group(), rows[l + i] + column);
    }
  }
#endif
  for (; column < count; ++column) {
    for (int64_t l = 0; l < size; ++l) rows[l][column] = from[column * stride + l];
  }
}

}  // namespace

// A cache line of each run at a time, as runs may be so far apart that they evict each other.
void TransposeToPanelOnTarget(MixedInput from, int64_t stride, int64_t count, int64_t size,
                              float* panel, int64_t period) {
  constexpr int64_t kLine = 16;
  if (count < kPanelColumns) std::fill_n(panel, size * kPanelColumns, 0.0F);
  const int64_t step = size / period * kPanelColumns;
  int64_t phase = 0;
  for (int64_t first = 0; first < size; first += kLine) {
    const int64_t length = std::min(kLine, size - first);
    float* rows[kLine];
    for (int64_t l = 0; l < length; ++l) {
      rows[l] = panel + phase * step;
      if (++phase < period) continue;
      phase = 0;
      panel += kPanelColumns;
    }
    if (from.is_float()) {
      TransposeLine(from.As<float>() + first, stride, count, length, rows);
      continue;
    }
    float widened[kPanelColumns * kLine];
    for (int64_t column = 0; column < count; ++column) {
      const BFloat16* run = from.As<BFloat16>() + column * stride + first;
      ForEachVector(length, [&](int64_t l, int64_t lanes) HWY_ATTR {
        Store(Load(run + l, lanes), widened + column * kLine + l);
      });
    }
    TransposeLine(widened, kLine, count, length, rows);
  }
}

void StoreProductOnTarget(const GatheredProduct& product, const float* bias) {
  MultiplyAllColumns<false>(product, bias);
}

void AddProductOnTarget(const GatheredProduct& product) {
  MultiplyAllColumns<true>(product, nullptr);
}

void AddRowsOfBOnTarget(const GatheredProduct& p, float* sums) {
  const Floats d;
  const int64_t rows = std::ssize(p.depth);
  for (int64_t column = 0; column < p.columns; column += kLanes) {
    const float* b = ColumnOfB(p, column);
    const auto load = [&](int64_t row) HWY_ATTR { return hn::LoadU(d, b + row * p.b_row_stride); };
    Vector sum = hn::Zero(d);
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) {
      sum += (load(row) + load(row + 1)) + (load(row + 2) + load(row + 3));
    }
    for (; row < rows; ++row) sum += load(row);
    hn::StoreU(sum + hn::LoadU(d, sums + column), d, sums + column);
  }
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(StoreProductOnTarget);
HWY_EXPORT(AddProductOnTarget);
HWY_EXPORT(AddRowsOfBOnTarget);
HWY_EXPORT(TransposeToPanelOnTarget);

void StoreProduct(const GatheredProduct& product, const float* bias) {
  HWY_DYNAMIC_DISPATCH(StoreProductOnTarget)(product, bias);
}

void AddProduct(const GatheredProduct& product) {
  HWY_DYNAMIC_DISPATCH(AddProductOnTarget)(product);
}

void AddRowsOfB(const GatheredProduct& product, float* sums) {
  HWY_DYNAMIC_DISPATCH(AddRowsOfBOnTarget)(product, sums);
}

void TransposeToPanel(MixedInput from, int64_t stride, int64_t count, int64_t size, float* panel,
                      int64_t period) {
  HWY_DYNAMIC_DISPATCH(TransposeToPanelOnTarget)(from, stride, count, size, panel, period);
}

}  // namespace tally::internal
#endif
