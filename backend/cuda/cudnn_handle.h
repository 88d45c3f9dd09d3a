#pragma once

#include <cudnn.h>

#include <string_view>

#include "tally/backend/cuda/library.h"
#include "tally/backend/cuda/runtime_api.h"
#include "tally/base/message.h"

namespace tally::internal {

// Loads cuDNN, and holds a handle on one stream of the current device.
struct CudnnHandle {
  explicit CudnnHandle(cudaStream_t stream) {
    Check(cudnnCreate(&handle), "cudnnCreate");
    const cudnnStatus_t status = cudnnSetStream(handle, stream);
    if (status != CUDNN_STATUS_SUCCESS) cudnnDestroy(handle);
    Check(status, "cudnnSetStream");
  }
  ~CudnnHandle() {
    if (!Library::MayBeGone()) cudnnDestroy(handle);
  }
  CudnnHandle(const CudnnHandle&) = delete;
  CudnnHandle& operator=(const CudnnHandle&) = delete;

  void Check(cudnnStatus_t status, std::string_view call) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    CheckCuda(cudaGetLastError(), call);  // The cause, if that was a fault on the device.
    Reject<Error>(call, " failed: ", cudnnGetErrorString(status));
  }

  Library library{Message("libcudnn.so.", CUDNN_MAJOR)};
  TALLY_IMPORT(library, cudnnCreate);
  TALLY_IMPORT(library, cudnnDestroy);
  TALLY_IMPORT(library, cudnnGetErrorString);
  TALLY_IMPORT(library, cudnnSetStream);
  cudnnHandle_t handle = nullptr;
};

}  // namespace tally::internal
