#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "tests/cuda_sim/controls.h"
#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/refusal.h"
#include "tests/cuda_sim/streams.h"

namespace tally::sim {

inline thread_local int current_device = 0;

// Device memory that the driver or a library holds until the last copy of this is gone.
using Overhead = std::shared_ptr<const void>;

// The state behind all the stand-ins. One lock covers it, and is held while a device works.
class Machine final : public Controls {
 public:
  struct Settings {
    size_t capacity = size_t{8} << 30;
    size_t overhead = 0;
    bool nvml_present = true;
    DnnAlgorithms dnn_algorithms = DnnAlgorithms::kUsual;
    std::set<std::string, std::less<>> dropped;
  };

  struct Seen {
    std::map<std::string, int64_t, std::less<>> calls;
    int64_t host_waits = 0;
    int64_t kernel_launches = 0;
    GraphSize last_graph;
    std::vector<std::string> nvtx_ranges;
    std::vector<std::string> complaints;
    std::map<std::pair<int, const void*>, Overhead> loaded_kernels;  // By device and kernel.
  };

  static Machine& Instance();

  // One call of a library's function: takes the lock, counts, injects failures, and turns a Refusal
  // into a complaint and a status.
  int Call(std::string_view function, absl::FunctionRef<int()> body);

  void Reset() override;
  void SetSchedule(uint64_t seed) override;
  void SetCapacity(size_t bytes) override;
  void SetNvmlPresent(bool present) override;
  void SetOverhead(size_t bytes) override;
  void SetDnnAlgorithms(DnnAlgorithms algorithms) override;
  void FailCall(std::string_view function, int nth, int status) override;
  void DropCalls(std::string_view function) override;
  void RaiseFatal(int device, int status) override;
  int64_t Calls(std::string_view function) override;
  int64_t HostWaits() override;
  int64_t KernelLaunches() override;
  GraphSize LastGraph() override;
  size_t AllocatedBytes(int device) override;
  std::vector<std::string> NvtxRanges() override;
  std::vector<std::string> TakeComplaints() override;

  // These are for the body of a call.
  Settings settings;
  Seen seen;
  Memory memory;
  Streams streams{memory, [this](const std::string& text) { Complain(text); }};

 private:
  Machine() { Reset(); }
  void Complain(const std::string& text);

  std::mutex mutex_;
  std::map<std::pair<std::string_view, int64_t>, int> failures_;  // By function and call number.
};

inline Machine& TheMachine() { return Machine::Instance(); }

// A call of the CUDA runtime, whose failure is also this thread's last error.
cudaError_t RuntimeCall(std::string_view function, absl::FunctionRef<int()> body);

// Enqueues on a stream of the current device, unless that is lost. Returns its fatal error or 0.
int Submit(cudaStream_t handle, Work work);

// For a new handle or instantiated graph to keep. Null if the current device has no room.
Overhead TakeOverhead();

// Takes the overhead of a kernel's first launch on the current device; false if there is no room.
// A library's stand-in passes any address that is its own.
bool LoadKernel(const void* kernel);

// What destroying a library's handle does: it waits for the whole of `device`, which is a misuse
// during any thread's capture there.
void WaitForDevice(int device);

// The live objects behind one kind of handle, so that a stale handle is refused.
template <typename Handle, typename Object, int kBadHandle>
class Handles {
 public:
  static Handle Create(Object object) {
    const auto handle = reinterpret_cast<Handle>(++last_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  static Object& Find(Handle handle) {
    const auto found = objects_.find(handle);
    Require(found != objects_.end(), kBadHandle, "the handle is destroyed, or never was one");
    return found->second;
  }

  static int Destroy(Handle handle) {
    Find(handle);
    objects_.erase(handle);
    return 0;
  }

 private:
  static inline uintptr_t last_ = 0;
  static inline auto& objects_ = *new std::map<Handle, Object>;  // Outlives static Runtimes.
};

}  // namespace tally::sim
