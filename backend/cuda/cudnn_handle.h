#pragma once

#include <cudnn.h>

#include <string_view>

#include "tally/backend/cuda/library.h"
#include "tally/base/message.h"

namespace tally::internal {

// Loads cuDNN, and holds a handle on one stream of the current device.
struct CudnnHandle {
  explicit CudnnHandle(cudaStream_t stream);
  ~CudnnHandle();
  CudnnHandle(const CudnnHandle&) = delete;
  CudnnHandle& operator=(const CudnnHandle&) = delete;

  void Check(cudnnStatus_t status, std::string_view call) const;

  Library library{Message("libcudnn.so.", CUDNN_MAJOR)};
  TALLY_IMPORT(library, cudnnCreate);
  TALLY_IMPORT(library, cudnnDestroy);
  TALLY_IMPORT(library, cudnnGetErrorString);
  TALLY_IMPORT(library, cudnnSetStream);
  cudnnHandle_t handle = nullptr;
};

}  // namespace tally::internal
