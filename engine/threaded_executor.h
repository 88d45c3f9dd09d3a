#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "tally/engine/executor.h"
#include "tally/engine/loop_team.h"

namespace tally::internal {

// What the executors with threads of their own have in common.
class ThreadedExecutor : public Executor {
 public:
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) final;
  int threads() const final { return threads_; }
  bool PrefersCaller(int64_t cost) const final;

 protected:
  // 0 is one per usable core. Throws InvalidArgument for a negative or absurd number.
  explicit ThreadedExecutor(int threads);

  // Runs `work` later, on one of the threads that compute. If this throws, it never does.
  virtual void Enqueue(std::function<void()> work) = 0;

  // Submit, for a job that does not block.
  void Compute(Job& job);

  // From now on, no helper of loops lingers.
  void DismissHelpers() { ++waiting_jobs_; }

  // A Wait that runs no job.
  static void Sleep(absl::FunctionRef<void(Waker&)> arm);

 private:
  // Enqueue, away from this thread's core.
  template <typename Work>
  void Start(Work work);

  const int threads_;
  LoopTeam team_{threads_};
  std::atomic<int> waiting_jobs_ = 0;
};

}  // namespace tally::internal
