// Slow, plain float64 arithmetic on the host. It shares no code with any kernel.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/base/shape.h"

namespace tally::testing {

using Index = std::vector<int64_t>;

struct Tensor {
  // Broadcasts: `index` may have more axes in front, and any position along an axis of size one.
  double At(const Index& index) const;

  Shape shape;
  std::vector<double> values;  // Row-major.
};

void ForEachIndex(const Shape& shape, absl::FunctionRef<void(const Index&)> visit);
Tensor Generate(const Shape& shape, absl::FunctionRef<double(const Index&)> value_at);

Tensor Map(Tensor x, absl::FunctionRef<double(double)> formula);
Tensor Zip(const Tensor& a, const Tensor& b, absl::FunctionRef<double(double, double)> formula);

// These behave as their namesakes in NumPy, but take no negative axes.
inline double Plus(double a, double b) { return a + b; }

namespace numpy {

Tensor Transpose(const Tensor& x, const std::vector<int>& axes);
Tensor Take(const Tensor& x, const Tensor& indices, int axis);
Tensor Sum(const Tensor& x, const std::vector<int>& axes);
Tensor Mean(const Tensor& x, const std::vector<int>& axes);
Tensor ArgMax(const Tensor& x, int axis);
Tensor Softmax(const Tensor& x, int axis);
Tensor MatMul(const Tensor& a, const Tensor& b);

}  // namespace numpy
}  // namespace tally::testing
