#pragma once

#include <exception>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "tally/engine/executor.h"

namespace tally::internal {

// What tasks are ordered by. It must outlive the tasks that use it.
class Variable {};

enum class Use {
  kRead,           // Skips the task if the variable has failed.
  kOverwrite,      // Success clears the variable's failure.
  kUpdate,         // A read and a write.
  kGuardedUpdate,  // As kUpdate, but a skipped or failed task leaves the variable as it was.
};

struct Access {
  Variable* variable;
  Use use;
};

class Task {
 public:
  virtual ~Task() = default;
  virtual void Run() = 0;
  virtual bool blocks() const { return false; }
};

// Orders tasks by the variables that they use. Thread-safe.
class Scheduler {
 public:
  explicit Scheduler(std::unique_ptr<Executor> executor);
  ~Scheduler();

  Executor& executor();

  // Asynchronous. Waits only while too many tasks are pending.
  void Push(std::unique_ptr<Task> task, std::span<const Access> accesses);

  // As Push, but runs `work` here and now. Does nothing, and returns false, if it is not ready.
  bool TryRun(absl::FunctionRef<void()> work, std::span<const Access> accesses);

  // Waits for its turn, then runs `work` here. Throws the failure of what it reads, or of `work`.
  void Run(absl::FunctionRef<void()> work, std::span<const Access> accesses);

  // Returns when no earlier task uses `variable`. Never throws its failure.
  void WaitUntilUnused(Variable& variable);

  // Waits for every earlier task, then throws the first failure since the last call.
  void WaitAll();

  // As WaitAll, but never throws.
  void Drain() noexcept;
};

}  // namespace tally::internal
