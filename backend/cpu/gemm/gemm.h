#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/backend/cpu/cpu_call.h"

namespace tally::internal {

// Strides count elements and may have any value. It is fastest when one of them is 1.
template <typename T>
struct MatrixView {
  const T* data;
  int64_t row_stride, column_stride;
};

using GemmFinish =
    absl::FunctionRef<void(int64_t first_row, int64_t rows, int64_t first_column, int64_t columns)>;

// `a` is m by k, `b` is k by n, and `c`, which overlaps no operand, is m by n.
template <typename T>
struct GemmProblem {
  int64_t m, n, k;
  MatrixView<T> a, b;
  T* c;
  int64_t c_row_stride;
  const T* bias = nullptr;  // n values, added to each row.
  bool accumulate = false;  // Adds to what `c` holds, in place of a bias.

  // Makes each element one chain of multiply-adds, from the bias or from `c`, in the order of k. So
  // cutting k into several products that accumulate changes no bit. Otherwise, very long sums are
  // added in blocks, which is more accurate, and a single row or a few columns may be dot
  // products, which is quicker.
  bool in_order = false;

  // From PackFactor, to be read in place of `b`.
  const float* packed_b = nullptr;

  // Called once for each of a set of rectangles that cover `c`, on the thread that computed it, as
  // soon as it is final and while it is in cache. It may change the rectangle. The set depends on
  // the number of threads.
  const GemmFinish* finish = nullptr;
};

// Sets c = a b + bias, without allocating. No bit of the result depends on the number of threads.
// Nor does a row depend on the number of rows, unless it is alone and neither in order nor packed.
void Gemm(const GemmProblem<float>& problem, const Parallel& parallel);
void Gemm(const GemmProblem<double>& problem, const Parallel& parallel);

// The size of a k by n matrix once it is packed. It is the same on every processor.
int64_t PackedFloats(int64_t k, int64_t n);

// Arranges `b` as products read it, which pays if several will. They may differ from `problem` in
// m, a and the result. `packed` is aligned to 64 bytes.
void PackFactor(const GemmProblem<float>& problem, float* packed, const Parallel& parallel);

}  // namespace tally::internal
