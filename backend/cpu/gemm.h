#pragma once

#include <cstdint>

#include "tally/backend/cpu/parallel.h"

namespace tally::internal {

// Strides count elements and may have any value. It is fastest when one of them is 1.
template <typename T>
struct MatrixView {
  const T* data;
  int64_t row_stride, column_stride;
};

// `a` is m by k, `b` is k by n, and `c`, which overlaps no operand, is m by n.
template <typename T>
struct GemmProblem {
  int64_t m, n, k;
  MatrixView<T> a, b;
  T* c;
  int64_t c_row_stride;
  const T* bias = nullptr;  // n values, added to each row.
};

// Sets c = a b + bias, without allocating. No bit of the result depends on the number of threads.
void Gemm(const GemmProblem<float>& problem, const Parallel& parallel);
void Gemm(const GemmProblem<double>& problem, const Parallel& parallel);

}  // namespace tally::internal
