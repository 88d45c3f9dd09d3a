#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "tally/backend/kernel.h"
#include "tally/engine/failure_of.h"
#include "tally/storage/memory_source.h"

namespace tally::internal {

struct ReplayFailure {
  size_t kernel = 0;
  std::exception_ptr error;
};

// One replay of a stage of a captured program.
class KernelSequence {
 public:
  using Visitor = absl::FunctionRef<void(const Kernel&, const KernelArgs&)>;

  // What the kernels do with one buffer. It is the same in every replay.
  struct BufferAccess {
    size_t bytes = 0;        // From its address on, they stay within these.
    bool is_input = false;   // Whether what it held before matters.
    bool is_output = false;  // Whether they write what matters afterwards.
    bool has_gaps = false;   // Whether another array may lie between its elements.
  };

  virtual size_t size() const = 0;

  // If `visit` throws InvalidArgument, so does this, with the kernel's place in front.
  void Visit(size_t index, Visitor visit) const { VisitAt(addresses(), index, visit); }

  // The same, as if the buffers were at `addresses`.
  virtual void VisitAt(std::span<std::byte* const> addresses, size_t index,
                       Visitor visit) const = 0;

  virtual const LaunchChecks& checks() const = 0;  // For a GPU.

  // By buffer. Two replays of one program with the same addresses differ only in their steps.
  virtual std::span<std::byte* const> addresses() const = 0;
  virtual BufferAccess AccessTo(size_t buffer) const = 0;

  // Of the kernels that use theirs, in order.
  virtual std::span<const StepValues> steps() const = 0;

  // Whatever the backend keeps between replays of this program. The backend does the locking.
  virtual std::shared_ptr<void>& backend_state() const = 0;

 protected:
  ~KernelSequence() = default;
};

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

  // Runs the kernels in order, and reports the first that fails. A GPU leaves a bad index to the
  // sequence's checks instead. If it throws, it is not known which have run.
  virtual std::optional<ReplayFailure> Replay(const KernelSequence& kernels) {
    const auto launch = [&](const Kernel& kernel, const KernelArgs& args) { Launch(kernel, args); };
    for (size_t i = 0; i < kernels.size(); ++i) {
      if (const auto error = FailureOf([&] { kernels.Visit(i, launch); }))
        return ReplayFailure{i, error};
    }
    return std::nullopt;
  }

  // Both are done with the host's memory when they return.
  virtual void Upload(void* device, const void* host, size_t bytes) = 0;
  virtual void Download(void* host, const void* device, size_t bytes) = 0;

  // Returns when the device has done all that it was given, and its checks are closed.
  virtual void Synchronize() {}

  virtual std::optional<DriverMemory> QueryMemory() { return std::nullopt; }
};

}  // namespace tally::internal
