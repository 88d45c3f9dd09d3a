#pragma once

#include <cstdint>
#include <span>

#include "tally/backend/cpu/gemm/mixed_gemm.h"

namespace tally::internal {

// b is cut into panels of this many columns. They are whole: no load needs a mask.
inline constexpr int64_t kPanelColumns = 16;

// A matrix product whose left factor is never written out, such as the patches of an image: its
// element (i, l) is a[rows[i] + depth[l]].
struct GatheredProduct {
  const float* a;
  std::span<const int64_t> rows, depth;  // `depth` is not empty.

  const float* b;
  int64_t b_row_stride, b_panel_stride;
  int64_t columns;

  // Row i of the result is at c + c_rows[i]. It too is accessed in whole panels.
  float* c;
  const int64_t* c_rows;
};

// Fills a table with the offsets 0, step, 2 step and so on.
inline std::span<const int64_t> FillMultiples(int64_t* table, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; ++i) table[i] = i * step;
  return {table, table + count};
}

// Sets c = a b + bias, where `bias` is whole panels. What a row spills past its end is garbage,
// but does no harm to the rows after it. Without a bias the sums go on from c, whose rows must then
// be whole panels: so cutting the depth into several products changes no bit.
void StoreProduct(const GatheredProduct& product, const float* bias);

// Adds a b to c, one row after another, so rows may overlap. Past a row's end, it adds zeros.
void AddProduct(const GatheredProduct& product);

// Adds the rows of b to `sums`, which is whole panels.
void AddRowsOfB(const GatheredProduct& product, float* sums);

// Fills `size` rows of a panel from `count` contiguous runs that start `stride` apart, one for each
// column, and clears the other columns. A run is a matrix with rows of `period` floats, which is
// read column by column.
void TransposeToPanel(MixedInput from, int64_t stride, int64_t count, int64_t size, float* panel,
                      int64_t period = 1);

}  // namespace tally::internal
