#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "tally/backend/kernel.h"
#include "tally/backend/kernel_sequence.h"
#include "tally/storage/memory_source.h"

namespace tally::internal {

struct DriverMemory {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  std::optional<size_t> process_bytes;  // All that the driver counts for this process.
};

// One device's memory and kernels. Thread-safe. Calls that name device memory come from engine
// tasks that hold its variables. They may return before the device has done the work, which it then
// does in the order of the calls.
class Backend : public MemorySource {
 public:
  virtual void Launch(const Kernel& kernel, const KernelArgs& args) = 0;

  // Runs the kernels in order, and reports the first that fails. If it throws, it is not known
  // which have run.
  virtual std::optional<ReplayFailure> Replay(const KernelSequence& kernels) {
    for (size_t i = 0; i < kernels.size(); ++i) {
      try {
        kernels.Visit(i,
                      [&](const Kernel& kernel, const KernelArgs& args) { Launch(kernel, args); });
      } catch (...) {
        return ReplayFailure{i, std::current_exception()};
      }
    }
    return std::nullopt;
  }

  // Both are done with the host's memory when they return.
  virtual void Upload(void* device, const void* host, size_t bytes) = 0;
  virtual void Download(void* host, const void* device, size_t bytes) = 0;

  // Returns when the device has done all that it was given.
  virtual void Synchronize() {}

  virtual std::optional<DriverMemory> QueryMemory() { return std::nullopt; }
};

}  // namespace tally::internal
