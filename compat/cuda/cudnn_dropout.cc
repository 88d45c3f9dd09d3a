#include "tally/compat/cuda/cudnn_dropout.h"

#include <climits>

namespace tally::internal {

CudnnDropout::CudnnDropout(cudaStream_t stream) : CudnnHandle(stream) {
  Check(cudnnCreateDropoutDescriptor(&dropout_), "cudnnCreateDropoutDescriptor");
  const cudnnStatus_t status = cudnnCreateTensorDescriptor(&tensor_);
  if (status != CUDNN_STATUS_SUCCESS) cudnnDestroyDropoutDescriptor(dropout_);
  Check(status, "cudnnCreateTensorDescriptor");
}

CudnnDropout::~CudnnDropout() {
  if (Library::MayBeGone()) return;
  cudnnDestroyTensorDescriptor(tensor_);
  cudnnDestroyDropoutDescriptor(dropout_);
}

size_t CudnnDropout::StateBytes() const {
  size_t bytes = 0;
  Check(cudnnDropoutGetStatesSize(handle, &bytes), "cudnnDropoutGetStatesSize");
  return bytes;
}

void CudnnDropout::Seed(std::span<std::byte> state, uint64_t seed) {
  constexpr float kAnyRate = 0.5F;  // Apply sets its own.
  Check(cudnnSetDropoutDescriptor(dropout_, handle, kAnyRate, state.data(), state.size(), seed),
        "cudnnSetDropoutDescriptor");
  generator_ = state;
  seed_ = seed;
}

void CudnnDropout::Apply(const TensorView& values, double rate, std::span<std::byte> reserve) {
  if (values.size() > INT_MAX) Reject(values.size(), " elements are more than cuDNN takes");
  // Unlike cudnnSetDropoutDescriptor, this leaves the generator where it is.
  Check(cudnnRestoreDropoutDescriptor(dropout_, handle, static_cast<float>(rate), generator_.data(),
                                      generator_.size(), seed_),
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

}  // namespace tally::internal
