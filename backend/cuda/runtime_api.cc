#include "tally/backend/cuda/runtime_api.h"

#include <string>

#include "tally/base/message.h"

namespace tally::internal {
namespace {

// Those that driver_types.h says leave the process in an inconsistent state, and two failures of
// the hardware after which the driver ends the context.
bool IsFatal(cudaError_t status) {
  switch (status) {
#if CUDART_VERSION >= 12080
    case cudaErrorContained:
    case cudaErrorTensorMemoryLeak:
#endif
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
      return true;
    default:
      return false;
  }
}

// NVIDIA's libraries do not say how much they wanted, so the error's count of bytes is 0.
[[noreturn]] void RejectShortage(std::string_view failure) {
  throw OutOfMemory(
      Message(failure, ": there is no memory left for what CUDA and its libraries ",
              "keep outside the pool; drop arrays, or set a budget that leaves them room"),
      0);
}

}  // namespace

void CheckCuda(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Else the next launch would report it again.
  const std::string message = Message(call, " failed with CUDA error ", static_cast<int>(status),
                                      ", ", cudaGetErrorString(status));
  if (IsFatal(status)) throw FatalCudaError(message);
  if (status == cudaErrorMemoryAllocation) RejectShortage(message);
  throw Error(message);
}

bool DeviceIsNearlyFull() {
  constexpr size_t kLibraryBytes = size_t{256} << 20;  // More than a library takes at one time.
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  return cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess && free_bytes < kLibraryBytes;
}

void RejectLibraryCall(cudaStream_t stream, std::string_view call, std::string_view status,
                       bool is_shortage) {
  // A library has its own copy of the CUDA runtime, so our last error says nothing of its failure.
  // A query would spoil a capture, whose end reports the fault anyway.
  if (!CaptureLock::IsHeldByThisThread()) {
    if (const cudaError_t fault = cudaStreamQuery(stream); IsFatal(fault)) CheckCuda(fault, call);
  }
  const std::string message = Message(call, " failed with ", status);
  if (!is_shortage) throw Error(message);
  FreeCachedMemory();
  RejectShortage(message);
}

// Even if it is current already: a new thread has device 0, but no context.
void UseDevice(int index) { CheckCuda(cudaSetDevice(index), "cudaSetDevice"); }

Stream NewStream() {
  cudaStream_t stream = nullptr;
  CallCuda("cudaStreamCreateWithFlags",
           [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); });
  return Stream(stream);
}

Event NewEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  CallCuda("cudaEventCreateWithFlags", [&] { return cudaEventCreateWithFlags(&event, flags); });
  return Event(event);
}

DeviceBytes NewDeviceBytes(size_t bytes) {
  void* data = nullptr;
  CallCuda("cudaMalloc", [&] { return cudaMalloc(&data, bytes); });
  return DeviceBytes(data);
}

PinnedBytes NewPinnedBytes(size_t bytes) {
  void* data = nullptr;
  CallCuda("cudaHostAlloc", [&] { return cudaHostAlloc(&data, bytes, cudaHostAllocDefault); });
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

void AwaitEvent(cudaEvent_t event) {
  CheckCuda(cudaEventSynchronize(event), "cudaEventSynchronize");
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
