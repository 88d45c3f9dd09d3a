// The three matrix products of a dense layer, on one thread.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "benchmark/benchmark.h"
#include "hwy/aligned_allocator.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/gemm/gemm.h"
#include "tally/engine/executor.h"

namespace tally::internal {
namespace {

enum class Product : uint8_t { kForward, kInputGradient, kWeightGradient };

// Aligned, as the pool's arrays are.
hwy::AlignedFreeUniquePtr<float[]> Ones(int64_t size) {
  auto values = hwy::AllocateAligned<float>(size);
  std::fill_n(values.get(), size, 1.0F);
  return values;
}

void Dense(benchmark::State& state, Product product) {
  const int64_t batch = state.range(0);
  const int64_t in = state.range(1);
  const int64_t out = state.range(2);
  const auto x = Ones(batch * in);
  const auto w = Ones(out * in);
  const auto y = Ones(batch * out);
  const auto bias = Ones(out);
  GemmProblem<float> problem{batch,   out, in,        {x.get(), in, 1}, {w.get(), 1, in},
                             y.get(), out, bias.get()};
  if (product == Product::kInputGradient) {
    problem = {batch, in, out, {y.get(), out, 1}, {w.get(), in, 1}, x.get(), in};
  } else if (product == Product::kWeightGradient) {
    problem = {out, in, batch, {y.get(), 1, out}, {x.get(), in, 1}, w.get(), in};
  }

  const auto executor = MakeSerialExecutor();
  for ([[maybe_unused]] auto iteration : state) Gemm(problem, Parallel(*executor));
  state.counters["FLOP"] = {static_cast<double>(2 * batch * in * out),
                            benchmark::Counter::kIsIterationInvariantRate};
}

void Shapes(benchmark::internal::Benchmark* benchmark) {
  const std::vector<std::vector<int64_t>> shapes = {
      {16, 10, 128},  {16, 128, 64},     {16, 64, 32},     {128, 784, 256},  {128, 256, 128},
      {128, 128, 10}, {256, 1024, 1024}, {1024, 128, 512}, {32, 256, 1024},  {1, 784, 256},
      {7, 784, 256},  {1000, 784, 256},  {128, 256, 1},    {127, 1023, 257}, {1024, 512, 128}};
  benchmark->ArgNames({"batch", "in", "out"})->MinTime(0.1);
  for (const auto& shape : shapes) benchmark->Args(shape);
}

BENCHMARK_CAPTURE(Dense, forward, Product::kForward)->Apply(Shapes);
BENCHMARK_CAPTURE(Dense, input_gradient, Product::kInputGradient)->Apply(Shapes);
BENCHMARK_CAPTURE(Dense, weight_gradient, Product::kWeightGradient)->Apply(Shapes);

}  // namespace
}  // namespace tally::internal
