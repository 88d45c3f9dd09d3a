#include "tally/compat/cuda/cudnn_dropout.h"

#include <cudnn.h>

#include <climits>

#include "tally/backend/cuda/cudnn_handle.h"
#include "tally/base/message.h"

namespace tally::internal {

struct CudnnDropout::State : CudnnHandle {
  using CudnnHandle::CudnnHandle;

  ~State() {
    if (Library::MayBeGone()) return;
    if (tensor != nullptr) cudnnDestroyTensorDescriptor(tensor);
    if (dropout != nullptr) cudnnDestroyDropoutDescriptor(dropout);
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
  cudnnDropoutDescriptor_t dropout = nullptr;
  cudnnTensorDescriptor_t tensor = nullptr;
  std::span<std::byte> generator;
  uint64_t seed = 0;
};

CudnnDropout::CudnnDropout(cudaStream_t stream) : state_(std::make_unique<State>(stream)) {
  State& dnn = *state_;
  dnn.Check(dnn.cudnnCreateDropoutDescriptor(&dnn.dropout), "cudnnCreateDropoutDescriptor");
  dnn.Check(dnn.cudnnCreateTensorDescriptor(&dnn.tensor), "cudnnCreateTensorDescriptor");
}

CudnnDropout::~CudnnDropout() = default;

size_t CudnnDropout::StateBytes() const {
  const State& dnn = *state_;
  size_t bytes = 0;
  dnn.Check(dnn.cudnnDropoutGetStatesSize(dnn.handle, &bytes), "cudnnDropoutGetStatesSize");
  return bytes;
}

void CudnnDropout::Seed(std::span<std::byte> state, uint64_t seed) {
  State& dnn = *state_;
  constexpr float kAnyRate = 0.5F;  // Apply sets its own.
  dnn.Check(dnn.cudnnSetDropoutDescriptor(dnn.dropout, dnn.handle, kAnyRate, state.data(),
                                          state.size(), seed),
            "cudnnSetDropoutDescriptor");
  dnn.generator = state;
  dnn.seed = seed;
}

void CudnnDropout::Apply(const TensorView& values, double rate, std::span<std::byte> reserve) {
  const State& dnn = *state_;
  if (values.size() > INT_MAX) Reject(values.size(), " elements are more than cuDNN takes");
  // Unlike cudnnSetDropoutDescriptor, this leaves the generator where it is.
  dnn.Check(dnn.cudnnRestoreDropoutDescriptor(dnn.dropout, dnn.handle, static_cast<float>(rate),
                                              dnn.generator.data(), dnn.generator.size(), dnn.seed),
            "cudnnRestoreDropoutDescriptor");
  const cudnnDataType_t type = ByPrecision(values.dtype, CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE);
  dnn.Check(dnn.cudnnSetTensor4dDescriptor(dnn.tensor, CUDNN_TENSOR_NCHW, type, 1, 1, 1,
                                           static_cast<int>(values.size())),
            "cudnnSetTensor4dDescriptor");
  size_t needed = 0;
  dnn.Check(dnn.cudnnDropoutGetReserveSpaceSize(dnn.tensor, &needed),
            "cudnnDropoutGetReserveSpaceSize");
  if (needed > reserve.size()) {
    Reject<Error>("cuDNN wants ", needed, " bytes of reserve space, but has ", reserve.size());
  }
  dnn.Check(dnn.cudnnDropoutForward(dnn.handle, dnn.dropout, dnn.tensor, values.data, dnn.tensor,
                                    values.data, reserve.data(), needed),
            "cudnnDropoutForward");
}

}  // namespace tally::internal
