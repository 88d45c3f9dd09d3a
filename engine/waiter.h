#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <atomic>
#include <mutex>

#include "tally/engine/executor.h"

namespace tally::internal {

// Held for moments, and twice by every eager operator. Releasing it is a plain store, which halves
// the cost of std::mutex. A thread that finds it taken soon yields its core.
using SchedulerMutex = tbb::spin_mutex;

// A one-time event that a thread waits for while it helps an executor. Signal and Await are called
// under the same mutex.
class Waiter {
 public:
  void Signal();

  // Unlocks `lock` while it waits.
  void Await(Executor& executor, std::unique_lock<SchedulerMutex>& lock) noexcept;

  // Whether this thread runs jobs within an Await that could return by now.
  static bool ThisThreadIsDue();

 private:
  std::atomic<bool> signalled_ = false;
  Waker* waker_ = nullptr;
};

}  // namespace tally::internal
