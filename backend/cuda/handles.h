// Owners of the CUDA runtime's objects. Each is made on the current device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

namespace tally::internal {

// Ignores the status: on a lost device, and while the process exits, every release fails.
template <auto kRelease>
struct Releaser {
  template <typename Object>
  void operator()(Object* object) const {
    kRelease(object);
  }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using CudaGraph = Owned<cudaGraph_t, cudaGraphDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
using DeviceBytes = Owned<void*, cudaFree>;
using PinnedBytes = Owned<void*, cudaFreeHost>;

Stream NewStream();  // One that the default stream does not hold up.
Event NewEvent(unsigned flags = cudaEventDisableTiming);
DeviceBytes NewDeviceBytes(size_t bytes);
PinnedBytes NewPinnedBytes(size_t bytes);

void RecordEvent(const Event& event, cudaStream_t stream);
bool HasHappened(const Event& event);  // True too if it was never recorded.
void AwaitEvent(const Event& event);

}  // namespace tally::internal
