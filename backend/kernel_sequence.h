#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "tally/backend/kernel.h"

namespace tally::internal {

struct ReplayFailure {
  size_t kernel = 0;
  std::exception_ptr error;

  // A GPU learns of a bad index too late to stop. The later kernels have then run, but none of them
  // has updated state, and what they found of their own indices is lost.
  bool rest_has_run = false;
};

// One replay of a stage of a captured program.
class KernelSequence {
 public:
  using Visitor = absl::FunctionRef<void(const Kernel&, const KernelArgs&)>;

  virtual size_t size() const = 0;

  // If `visit` throws InvalidArgument, so does this, with the kernel's place in front.
  virtual void Visit(size_t index, Visitor visit) const = 0;

  virtual bool ChecksIndices() const = 0;

  // Two replays of one program with the same addresses differ only in their steps.
  virtual std::span<std::byte* const> addresses() const = 0;

  // Of the kernels that use theirs, in order. A GPU has room for them at step_table(), which is
  // among the addresses.
  virtual std::span<const StepValues> steps() const = 0;
  virtual StepValues* step_table() const = 0;

  // Whatever the backend keeps between replays of this program. The backend does the locking.
  virtual std::shared_ptr<void>& backend_state() const = 0;

 protected:
  ~KernelSequence() = default;
};

}  // namespace tally::internal
