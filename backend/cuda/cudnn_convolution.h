#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <span>

#include "tally/backend/convolution.h"

namespace tally::internal {

// cuDNN's convolutions on one stream of the current device. The first one loads the library. Its
// owner does the locking.
class CudnnConvolution {
 public:
  CudnnConvolution(cudaStream_t stream, bool tf32);
  ~CudnnConvolution();

  // Enqueues the pass, by the quickest deterministic algorithm that fits `scratch`. The batch is
  // not empty, and each operand is in its CudnnLayout. A forward pass does not read the bias: if
  // there is one, y must hold it already, and is added to.
  void Run(const Convolution& conv, std::span<std::byte> scratch);

 private:
  struct State;

  cudaStream_t stream_;
  bool tf32_;
  std::unique_ptr<State> state_;
};

}  // namespace tally::internal
