#include "tally/backend/cuda/runtime_api.h"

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

Stream NewStream() {
  cudaStream_t stream = nullptr;
  CheckCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  return Stream(stream);
}

Event NewEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  CheckCuda(cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
  return Event(event);
}

DeviceBytes NewDeviceBytes(size_t bytes) {
  void* data = nullptr;
  CheckCuda(cudaMalloc(&data, bytes), "cudaMalloc");
  return DeviceBytes(data);
}

PinnedBytes NewPinnedBytes(size_t bytes) {
  void* data = nullptr;
  CheckCuda(cudaHostAlloc(&data, bytes, cudaHostAllocDefault), "cudaHostAlloc");
  return PinnedBytes(data);
}

void RecordEvent(const Event& event, cudaStream_t stream) {
  CheckCuda(cudaEventRecord(event.get(), stream), "cudaEventRecord");
}

bool HasHappened(const Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  CheckCuda(status, "cudaEventQuery");
  return true;
}

void AwaitEvent(const Event& event) {
  CheckCuda(cudaEventSynchronize(event.get()), "cudaEventSynchronize");
}

// Out of line: in a shared build, only the main library has the CUDA runtime.
SideStream::SideStream() : stream_(NewStream()), handover_(NewEvent()) {}

SideStream::~SideStream() = default;

void SideStream::Synchronize() const {
  CheckCuda(cudaStreamSynchronize(get()), "cudaStreamSynchronize");
}

void SideStream::Order(cudaStream_t first, cudaStream_t then) const {
  RecordEvent(handover_, first);
  CheckCuda(cudaStreamWaitEvent(then, handover_.get(), 0), "cudaStreamWaitEvent");
}

}  // namespace tally::internal
