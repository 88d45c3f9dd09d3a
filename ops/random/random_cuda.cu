#include <cmath>
#include <numbers>

#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/quad.cuh"
#include "tally/backend/philox.h"
#include "tally/ops/fused/chain.cuh"
#include "tally/ops/random/random_op.h"

namespace tally::internal {
namespace {

static_assert(RandomBlock::kWords == kQuadSize);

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
  ForEachRandomQuad(step, size, [&](int64_t first, int64_t left, const RandomBlock& block) {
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
  ForEachRandomQuad(step, size, [&](int64_t first, int64_t left, const RandomBlock& block) {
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

__global__ void RandomKeyKernel(StepSource step, RandomKey* key) {
  if (ThreadInGrid() == 0) *key = step.Get().random;
}

template <typename T, typename Store>
__global__ void DropoutKernel(const RandomKey* key, int64_t offset, uint32_t threshold, T scale,
                              int64_t size, const T* input, Store store) {
  const auto skew = static_cast<int>(offset % kQuadSize);
  ForEachQuadInGrid(size, [&](int64_t first, int64_t left) {
    // A bit for each word that keeps its element. With a skew, a quad lies across two blocks.
    unsigned kept = 0;
    for (int next = 0; next <= (skew > 0 ? 1 : 0); ++next) {
      const RandomBlock block = Philox(*key, (offset + first) / kQuadSize + next);
      for (int i = 0; i < kQuadSize; ++i) {
        if (block.words[i] >= threshold) kept |= 1U << (next * kQuadSize + i);
      }
    }
    Quad<T> values = LoadQuad(input + first, left);
    for (int i = 0; i < kQuadSize; ++i) values[i] *= (kept >> (skew + i) & 1) != 0 ? scale : 0;
    store(values, first, left);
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

void RandomKeyOp::Run(const CudaCall& call) const {
  LaunchKernel(call, RandomKeyKernel, 1, kBlockThreads, call.step_source,
               call.outputs[0].As<RandomKey>());
}

void DropoutOp::Run(const CudaCall& call, const Epilogue& epilogue) const {
  const TensorView& input = call.inputs[0];
  const TensorView& output = call.outputs[0];
  if (output.size() == 0) return;
  VisitFloating(output.dtype, [&]<typename T>() {
    WithStore(output.As<T>(), epilogue, [&]<typename Store>(const Store& store) {
      LaunchKernel(call, DropoutKernel<T, Store>, BlocksFor(QuadsIn(output.size())), kBlockThreads,
                   call.inputs[kKey].As<const RandomKey>(), offset, Threshold(),
                   static_cast<T>(Scale()), output.size(), input.As<const T>(), store);
    });
  });
}

}  // namespace tally::internal
