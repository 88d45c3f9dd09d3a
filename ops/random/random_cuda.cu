#include <cmath>
#include <numbers>

#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/quad.cuh"
#include "tally/backend/philox.h"
#include "tally/ops/random/random_op.h"

namespace tally::internal {
namespace {

static_assert(PhiloxBlock::kWords == kQuadSize);

// Calls body(first, left, block) for each quad, with its random words.
template <typename Body>
__device__ void ForEachRandomQuad(const StepSource& step, int64_t size, Body body) {
  const RandomKey key = step.Get().random;
  ForEachQuadInGrid(size, [&](int64_t first, int64_t left) {
    body(first, left, Philox(key, first / kQuadSize));
  });
}

// The top `bits` bits as a fraction. Up to 24 are exact, and so stay below 1.
__device__ float TopFraction(uint32_t word, int bits) {
  return static_cast<float>(word >> (32 - bits)) * (1 / static_cast<float>(uint32_t{1} << bits));
}

__global__ void UniformKernel(StepSource step, float lowest, float width, float highest,
                              int64_t size, float* output) {
  ForEachRandomQuad(step, size, [&](int64_t first, int64_t left, const PhiloxBlock& block) {
    Quad<float> values;
    for (int i = 0; i < kQuadSize; ++i) {
      values[i] = Min(lowest + width * TopFraction(block.words[i], 24), highest);
    }
    StoreQuad(values, output + first, left);
  });
}

// Box and Muller's method, on the words that the CPU uses.
__global__ void NormalKernel(StepSource step, float mean, float stddev, int64_t size,
                             float* output) {
  ForEachRandomQuad(step, size, [&](int64_t first, int64_t left, const PhiloxBlock& block) {
    Quad<float> values;
    for (int i = 0; i < kQuadSize; i += 2) {
      const float above_zero = TopFraction(block.words[i], 31) + 0x1p-32F;
      const float radius = stddev * Sqrt(-2 * Log(above_zero));
      const float angle = 2 * std::numbers::pi_v<float> * TopFraction(block.words[i + 1], 24);
      values[i] = mean + radius * std::cos(angle);
      values[i + 1] = mean + radius * std::sin(angle);
    }
    StoreQuad(values, output + first, left);
  });
}

__global__ void RandomIntKernel(StepSource step, uint64_t base, uint64_t width, int64_t size,
                                int64_t* output) {
  const RandomKey key = step.Get().random;
  for (int64_t i = ThreadInGrid(); i < size; i += ThreadsInGrid()) {
    output[i] = static_cast<int64_t>(base + Below(width, Philox(key, i)));
  }
}

template <typename T>
__global__ void DropoutKernel(StepSource step, uint32_t threshold, T scale, int64_t size,
                              const T* input, T* output, T* mask) {
  ForEachRandomQuad(step, size, [&](int64_t first, int64_t left, const PhiloxBlock& block) {
    Quad<T> values = LoadQuad(input + first, left);
    Quad<T> factors;
    for (int i = 0; i < kQuadSize; ++i) {
      factors[i] = block.words[i] < threshold ? 0 : scale;
      values[i] *= factors[i];
    }
    StoreQuad(factors, mask + first, left);
    StoreQuad(values, output + first, left);
  });
}

}  // namespace

void UniformOp::Run(const CudaCall& call) const {
  const TensorView& output = call.outputs[0];
  if (output.size() == 0) return;
  LaunchKernel(call, UniformKernel, BlocksFor(QuadsIn(output.size())), kBlockThreads,
               call.step_source, Lowest(), static_cast<float>(high) - Lowest(), Highest(),
               output.size(), output.As<float>());
}

void NormalOp::Run(const CudaCall& call) const {
  const TensorView& output = call.outputs[0];
  if (output.size() == 0) return;
  LaunchKernel(call, NormalKernel, BlocksFor(QuadsIn(output.size())), kBlockThreads,
               call.step_source, static_cast<float>(mean), static_cast<float>(stddev),
               output.size(), output.As<float>());
}

void RandomIntOp::Run(const CudaCall& call) const {
  const TensorView& output = call.outputs[0];
  if (output.size() == 0) return;
  const auto base = static_cast<uint64_t>(low);  // Unsigned: the width may not fit an int64_t.
  LaunchKernel(call, RandomIntKernel, BlocksFor(output.size()), kBlockThreads, call.step_source,
               base, static_cast<uint64_t>(high) - base, output.size(), output.As<int64_t>());
}

void DropoutOp::Run(const CudaCall& call) const {
  const TensorView& input = call.inputs[0];
  const TensorView& output = call.outputs[0];
  const TensorView& mask = call.outputs[1];
  if (output.size() == 0) return;
  VisitFloating(output.dtype, [&]<typename T>() {
    LaunchKernel(call, DropoutKernel<T>, BlocksFor(QuadsIn(output.size())), kBlockThreads,
                 call.step_source, Threshold(), static_cast<T>(Scale()), output.size(),
                 input.As<const T>(), output.As<T>(), mask.As<T>());
  });
}

}  // namespace tally::internal
