#pragma once

#include <cudnn.h>

#include <string_view>

#include "tally/backend/cuda/library.h"
#include "tally/backend/cuda/runtime_api.h"
#include "tally/base/message.h"

namespace tally::internal {

// Loads cuDNN, and holds a handle on one stream of the current device.
struct CudnnHandle {
  explicit CudnnHandle(cudaStream_t stream) : stream(stream) {
    Check(Retrying(IsShortage, [&] { return cudnnCreate(&handle); }), "cudnnCreate");
    const cudnnStatus_t status =
        Retrying(IsShortage, [&] { return cudnnSetStream(handle, stream); });
    if (status != CUDNN_STATUS_SUCCESS) Destroy();
    Check(status, "cudnnSetStream");
  }
  ~CudnnHandle() { Destroy(); }
  CudnnHandle(const CudnnHandle&) = delete;
  CudnnHandle& operator=(const CudnnHandle&) = delete;

  static bool IsShortage(cudnnStatus_t status) {
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED) {
      return true;
    }
    const bool vague = status == CUDNN_STATUS_NOT_INITIALIZED ||
                       status == CUDNN_STATUS_INTERNAL_ERROR ||
                       CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_EXECUTION_FAILED;
    return vague && DeviceIsNearlyFull();
  }

  void Check(cudnnStatus_t status, std::string_view call) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    RejectLibraryCall(stream, call, cudnnGetErrorString(status), IsShortage(status));
  }

  Library library{Message("libcudnn.so.", CUDNN_MAJOR)};
  TALLY_IMPORT(library, cudnnCreate);
  TALLY_IMPORT(library, cudnnDestroy);
  TALLY_IMPORT(library, cudnnGetErrorString);
  TALLY_IMPORT(library, cudnnSetStream);
  cudaStream_t stream;
  cudnnHandle_t handle = nullptr;

 private:
  void Destroy() const {
    if (Library::MayBeGone()) return;
    const CaptureLock lock;
    cudnnDestroy(handle);
  }
};

}  // namespace tally::internal
