// Functions whose calls a graph fuses, or must not, on any device.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/support/runtime_test.h"

namespace tally::testing {

struct FusionCase {
  // Of two square matrices.
  std::function<NDArray(const NDArray& x, const NDArray& y)> function;
  std::vector<std::string> operators;  // What a replay runs.
};

inline std::vector<FusionCase> FusionCases() {
  using A = const NDArray&;
  const auto row = [](A x) { return Reshape(Slice(x, 0, 0, 1), {-1}); };
  const auto normalized = [row](A x, A y) {
    return ApplyBatchNorm(x, row(y), row(x), row(y), row(Abs(y, "variance")));
  };
  return {
      {[row](A x, A y) { return Relu(y + Linear(x, y, row(x))); }, {"dense+add+relu"}},
      {[](A x, A y) { return Reshape(y, {-1}) - Reshape(MatMul(x, y), {-1}) * Reshape(x, {-1}); },
       {"matmul+multiply+subtract"}},
      {[](A x, A y) { return Tanh(MatMul(Stack({x, y}), Stack({y, x}))); },
       {"join", "matmul+tanh"}},
      {[](A x, A y) { return Gelu(MatMul(x, Slice(y, 1, 0, 1))); }, {"matmul+gelu"}},
      {[normalized](A x, A y) { return Relu(normalized(x, y) + x); },
       {"abs", "batch_norm+add+relu"}},
      // Past another call, and from a product that is needed again.
      {[](A x, A y) {
         const NDArray product = MatMul(x, y);
         const NDArray other = Softmax(x);
         return Linear(MatMul(Gelu(product), other), product);
       },
       {"matmul+gelu", "softmax", "matmul", "dense"}},
      // The chain's other input is made later, lies differently, or is the product again.
      {[](A x, A y) {
         const NDArray product = MatMul(x, y);
         return product + Softmax(x);
       },
       {"matmul", "softmax", "add"}},
      {[](A x, A y) { return MatMul(x, y) + Transpose(y); }, {"matmul", "add"}},
      {[](A x, A y) {
         const NDArray product = MatMul(x, y);
         return product + Transpose(product);
       },
       {"matmul", "add"}},
      {[](A x, A y) { return Relu(Slice(MatMul(x, y), 0, 1, 2)); }, {"matmul", "relu"}},
      // The chain writes to what the producer reads.
      {[](A x, A y) {
         NDArray sum = Softmax(x);
         sum += MatMul(sum, y);
         return sum;
       },
       {"softmax", "matmul", "add"}},
  };
}

inline void ExpectFusionKeepsBits(Runtime& runtime, const Device& device, int64_t size) {
  const NDArray x = RandomNormal(device, {size, size});
  const NDArray y = RandomNormal(device, {size, size});
  for (const auto& [function, operators] : FusionCases()) {
    SCOPED_TRACE(::testing::PrintToString(operators));
    const Floats expected = Values(function(x, y));
    runtime.profiler().Start();
    const NDArray result = Capture(function)(x, y);
    runtime.WaitAll();
    runtime.profiler().Stop();
    std::vector<std::string> timed;
    for (const OperatorTime& time : runtime.profiler().OperatorTimes()) {
      if (time.op != "fused") timed.push_back(time.op);  // Those are nodes without a kernel.
    }
    EXPECT_THAT(timed, ::testing::UnorderedElementsAreArray(operators));
    EXPECT_EQ(Values(result), expected);
  }
}

}  // namespace tally::testing
