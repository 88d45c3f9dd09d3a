#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

// cuDNN's dropout on one stream of the current device, as MXNet uses it. Its generator is opaque,
// so its masks are not the CPU's. Its owner does the locking.
class CudnnDropout {
 public:
  explicit CudnnDropout(cudaStream_t stream);
  ~CudnnDropout();

  size_t StateBytes() const;

  // Enqueues the generator's start. `state` must outlive every later call.
  void Seed(std::span<std::byte> state, uint64_t seed);

  // In place, on a dense array that is not empty. `rate` is below 1, and `reserve` holds a bit for
  // each element, in whole 32-bit words.
  void Apply(const TensorView& values, double rate, std::span<std::byte> reserve);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tally::internal
