#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tally/backend/cuda/cudnn_handle.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

// cuDNN's dropout on one stream of the current device, as MXNet uses it. Its generator is opaque,
// so its masks are not the CPU's. Its owner does the locking.
class CudnnDropout : private CudnnHandle {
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
  TALLY_IMPORT(library, cudnnCreateDropoutDescriptor);
  TALLY_IMPORT(library, cudnnCreateTensorDescriptor);
  TALLY_IMPORT(library, cudnnDestroyDropoutDescriptor);
  TALLY_IMPORT(library, cudnnDestroyTensorDescriptor);
  TALLY_IMPORT(library, cudnnDropoutForward);
  TALLY_IMPORT(library, cudnnDropoutGetReserveSpaceSize);
  TALLY_IMPORT(library, cudnnDropoutGetStatesSize);
  TALLY_IMPORT(library, cudnnRestoreDropoutDescriptor);
  TALLY_IMPORT(library, cudnnSetDropoutDescriptor);
  TALLY_IMPORT(library, cudnnSetTensor4dDescriptor);
  cudnnDropoutDescriptor_t dropout_ = nullptr;
  cudnnTensorDescriptor_t tensor_ = nullptr;
  std::span<std::byte> generator_;
  uint64_t seed_ = 0;
};

}  // namespace tally::internal
