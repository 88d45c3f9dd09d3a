// The CUDA runtime in C++: its errors as exceptions, and owners of its objects. Each object is made
// on the current device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>
#include <type_traits>

#include "tally/backend/cuda/card.h"
#include "tally/base/error.h"

namespace tally::internal {

// An error after which the process can do nothing more on the device.
class FatalCudaError : public Error {
 public:
  using Error::Error;
};

// Throws FatalCudaError, OutOfMemory or Error unless `status` is success.
void CheckCuda(cudaError_t status, std::string_view call);

// Makes a call that may take memory outside the pool, and that does nothing if it fails. After a
// shortage it frees the caches and tries once more.
template <typename Call>
void CallCuda(std::string_view name, const Call& call) {
  const cudaError_t status = call();
  if (status != cudaErrorMemoryAllocation || !FreeCachedMemory()) return CheckCuda(status, name);
  cudaGetLastError();
  CheckCuda(call(), name);
}

// Whether a shortage is the likely cause of a vague failure. cuBLAS and cuDNN often call one "not
// initialized", "internal error" or "execution failed".
bool DeviceIsNearlyFull();

// Makes a library's `call` again after a shortage, if the caches had memory to free. A call that
// failed may have done part of its work, so this is not for one that reads what it writes.
template <typename Status, typename Call>
Status Retrying(bool (*is_shortage)(Status), const Call& call) {
  const Status status = call();
  return is_shortage(status) && FreeCachedMemory() ? call() : status;
}

// Throws for a failed call of a library that works on `stream`: FatalCudaError if a fault of the
// device is behind it, OutOfMemory after freeing the caches if it `is_shortage`, and else Error.
[[noreturn]] void RejectLibraryCall(cudaStream_t stream, std::string_view call,
                                    std::string_view status, bool is_shortage);

// Makes a device this thread's current one, and leaves it so. Going back to the one before would
// create a context, of some hundred MiB, on a card that the process may never use.
void UseDevice(int index);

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
void AwaitEvent(cudaEvent_t event);

// A stream on the current device, for work that runs beside another stream's.
class SideStream {
 public:
  SideStream();
  ~SideStream();

  cudaStream_t get() const { return stream_.get(); }

  // Has later work here wait for what `other` has so far, or the reverse.
  void Follow(cudaStream_t other) const { Order(other, get()); }
  void Lead(cudaStream_t other) const { Order(get(), other); }

  void Synchronize() const;

 private:
  void Order(cudaStream_t first, cudaStream_t then) const;

  Stream stream_;
  Event handover_;
};

}  // namespace tally::internal
