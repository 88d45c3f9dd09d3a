#include "tally/backend/cuda/handles.h"

#include "tally/backend/cuda/status.h"

namespace tally::internal {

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

}  // namespace tally::internal
