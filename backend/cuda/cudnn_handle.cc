#include "tally/backend/cuda/cudnn_handle.h"

#include "tally/backend/cuda/status.h"

namespace tally::internal {

CudnnHandle::CudnnHandle(cudaStream_t stream) {
  Check(cudnnCreate(&handle), "cudnnCreate");
  const cudnnStatus_t status = cudnnSetStream(handle, stream);
  if (status != CUDNN_STATUS_SUCCESS) cudnnDestroy(handle);
  Check(status, "cudnnSetStream");
}

CudnnHandle::~CudnnHandle() {
  if (!Library::MayBeGone()) cudnnDestroy(handle);
}

void CudnnHandle::Check(cudnnStatus_t status, std::string_view call) const {
  if (status == CUDNN_STATUS_SUCCESS) return;
  CheckCuda(cudaGetLastError(), call);  // The cause, if that was a fault on the device.
  Reject<Error>(call, " failed: ", cudnnGetErrorString(status));
}

}  // namespace tally::internal
