#pragma once

#include <cstdint>
#include <span>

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

// Sets c = a b + bias, where `bias` is whole panels. What a row spills past its end is garbage,
// but does no harm to the rows after it.
void StoreProduct(const GatheredProduct& product, const float* bias);

// Adds a b to c, one row after another, so rows may overlap. Past a row's end, it adds zeros.
void AddProduct(const GatheredProduct& product);

// Adds the rows of b to `sums`, which is whole panels.
void AddRowsOfB(const GatheredProduct& product, float* sums);

}  // namespace tally::internal
