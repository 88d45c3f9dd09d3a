#include "tally/backend/cuda/status.h"

#include <algorithm>
#include <array>

#include "tally/base/message.h"

namespace tally::internal {
namespace {

// Those that driver_types.h says leave the process in an inconsistent state.
constexpr std::array kFatalErrors = {cudaErrorContained,          cudaErrorIllegalAddress,
                                     cudaErrorLaunchTimeout,      cudaErrorAssert,
                                     cudaErrorHardwareStackError, cudaErrorIllegalInstruction,
                                     cudaErrorMisalignedAddress,  cudaErrorInvalidAddressSpace,
                                     cudaErrorInvalidPc,          cudaErrorLaunchFailure,
                                     cudaErrorTensorMemoryLeak,   cudaErrorMpsClientTerminated,
                                     cudaErrorExternalDevice};

}  // namespace

void CheckCuda(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Else the next launch would report it again.
  const std::string message = Message(call, " failed with CUDA error ", static_cast<int>(status),
                                      ", ", cudaGetErrorString(status));
  if (std::ranges::count(kFatalErrors, status) > 0) throw FatalCudaError(message);
  throw Error(message);
}

CurrentDevice::CurrentDevice(int index) : index_(index) {
  CheckCuda(cudaGetDevice(&previous_), "cudaGetDevice");
  // Even if it is current: a new thread has device 0 but no context, and cuBLAS needs one.
  CheckCuda(cudaSetDevice(index_), "cudaSetDevice");
}

CurrentDevice::~CurrentDevice() {
  if (previous_ != index_) cudaSetDevice(previous_);
}

}  // namespace tally::internal
