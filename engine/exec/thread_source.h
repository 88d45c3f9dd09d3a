#pragma once

#include <oneapi/tbb/task_arena.h>

#include <atomic>
#include <functional>
#include <optional>

#include "tally/engine/exec/worker_pool.h"

namespace tally::internal {

// Lends threads to a team's workers: oneTBB's, which the whole process shares, or plain ones.
// Nothing else in the engine depends on which. Thread-safe.
class ThreadSource {
 public:
  // `threads` counts the caller, but at least one is lent. They are plain ones where oneTBB cannot
  // be used, which is under ThreadSanitizer and after a fork.
  ThreadSource(int threads, bool prefer_tbb, std::function<void()> work);
  ~ThreadSource();  // Returns when all that was started has run.

  int capacity() const { return capacity_; }

  // Runs `work` later, once a thread is free. If this throws, it never does.
  void Start();

 private:
  const int capacity_;
  const std::function<void()> work_;
  std::atomic<int> unfinished_ = 0;
  std::optional<tbb::task_arena> arena_;
  WorkerPool plain_{capacity_};
};

}  // namespace tally::internal
