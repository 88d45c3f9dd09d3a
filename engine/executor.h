#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace tally::internal {

// Work whose dependencies are met.
class Job {
 public:
  virtual void Execute() noexcept = 0;

  // Whether it may wait for something other than the processor, as a user's task may.
  virtual bool blocks() const = 0;

 protected:
  ~Job() = default;
};

// Ends one Executor::Wait. It may be gone as soon as Wake is entered, so call that once.
class Waker {
 public:
  virtual void Wake() = 0;

 protected:
  ~Waker() = default;
};

// Decides on which thread, and in which order, ready jobs run. Every method is thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;

  // Runs `job` later, never inside this call. If this throws, it never does.
  virtual void Submit(Job& job) = 0;

  // Hands a waker to `arm`, then runs jobs or sleeps until it is woken.
  virtual void Wait(absl::FunctionRef<void(Waker&)> arm) = 0;

  // Calls `body` for each index in [0, count), in any order, and returns when all have. If one
  // throws, so does this.
  virtual void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) = 0;

  // How many calls of a ParallelFor may overlap.
  virtual int threads() const = 0;

  // Whether a ready task of this many multiply-adds is better run by the thread that pushes it.
  virtual bool PrefersCaller(int64_t cost) const = 0;

  // About as many multiply-adds as a core does while a ParallelFor starts and ends.
  virtual int64_t barrier_cost() const { return int64_t{1} << 16; }

  // Whether a job may go on to run one that it has made ready, without submitting it.
  virtual bool AllowsShortcuts() const { return true; }
};

// A team of workers on oneTBB's threads. `threads` counts the caller, and 0 is one per usable core.
// Up to as many jobs that block run on threads of their own. Under ThreadSanitizer and after a
// fork, this is MakeThreadExecutor. Throws InvalidArgument for a negative or absurd number.
std::unique_ptr<Executor> MakeParallelExecutor(int threads);

// The same team on plain threads.
std::unique_ptr<Executor> MakeThreadExecutor(int threads);

// One task at a time, with no thread of its own: the reference for the others. A task that
// waits runs other tasks inside itself, so none of those may wait for it in turn.
std::unique_ptr<Executor> MakeSerialExecutor();

// Runs nothing until a thread waits, then ready jobs and loop indices in a seeded random order.
std::unique_ptr<Executor> MakeShuffledExecutor(uint64_t seed);

}  // namespace tally::internal
