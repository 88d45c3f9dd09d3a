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

// Even if it is current already: a new thread has device 0, but no context.
void UseDevice(int index) { CheckCuda(cudaSetDevice(index), "cudaSetDevice"); }

}  // namespace tally::internal
