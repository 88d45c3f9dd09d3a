#pragma once

#include <climits>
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
  explicit CudnnDropout(cudaStream_t stream) : CudnnHandle(stream) {
    Check(cudnnCreateDropoutDescriptor(&dropout_), "cudnnCreateDropoutDescriptor");
    const cudnnStatus_t status = cudnnCreateTensorDescriptor(&tensor_);
    if (status != CUDNN_STATUS_SUCCESS) cudnnDestroyDropoutDescriptor(dropout_);
    Check(status, "cudnnCreateTensorDescriptor");
  }

  ~CudnnDropout() {
    if (Library::MayBeGone()) return;
    cudnnDestroyTensorDescriptor(tensor_);
    cudnnDestroyDropoutDescriptor(dropout_);
  }

  size_t StateBytes() const {
    size_t bytes = 0;
    Check(cudnnDropoutGetStatesSize(handle, &bytes), "cudnnDropoutGetStatesSize");
    return bytes;
  }

  // Enqueues the generator's start. `state` must outlive every later call.
  void Seed(std::span<std::byte> state, uint64_t seed) {
    constexpr float kAnyRate = 0.5F;  // Apply sets its own.
    const auto start = [&] {
      return cudnnSetDropoutDescriptor(dropout_, handle, kAnyRate, state.data(), state.size(),
                                       seed);
    };
    Check(Retrying(IsShortage, start), "cudnnSetDropoutDescriptor");
    generator_ = state;
    seed_ = seed;
  }

  // In place, on a dense array that is not empty. `rate` is below 1, and `reserve` holds a bit for
  // each element, in whole 32-bit words.
  void Apply(const TensorView& values, double rate, std::span<std::byte> reserve) {
    if (values.size() > INT_MAX) Reject(values.size(), " elements are more than cuDNN takes");
    // Unlike cudnnSetDropoutDescriptor, this leaves the generator where it is.
    Check(cudnnRestoreDropoutDescriptor(dropout_, handle, static_cast<float>(rate),
                                        generator_.data(), generator_.size(), seed_),
          "cudnnRestoreDropoutDescriptor");
    const cudnnDataType_t type = ByPrecision(values.dtype, CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE);
    Check(cudnnSetTensor4dDescriptor(tensor_, CUDNN_TENSOR_NCHW, type, 1, 1, 1,
                                     static_cast<int>(values.size())),
          "cudnnSetTensor4dDescriptor");
    size_t needed = 0;
    Check(cudnnDropoutGetReserveSpaceSize(tensor_, &needed), "cudnnDropoutGetReserveSpaceSize");
    if (needed > reserve.size()) {
      Reject<Error>("cuDNN wants ", needed, " bytes of reserve space, but has ", reserve.size());
    }
    Check(cudnnDropoutForward(handle, dropout_, tensor_, values.data, tensor_, values.data,
                              reserve.data(), needed),
          "cudnnDropoutForward");
  }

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

 private:
  cudnnDropoutDescriptor_t dropout_ = nullptr;
  cudnnTensorDescriptor_t tensor_ = nullptr;
  std::span<std::byte> generator_;
  uint64_t seed_ = 0;
};

}  // namespace tally::internal
