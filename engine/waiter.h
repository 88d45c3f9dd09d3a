#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <atomic>
#include <mutex>

#include "tally/engine/executor.h"

namespace tally::internal {

// It is held briefly, and twice by every eager operator. Releasing it is a plain store, which
// halves the cost of std::mutex. A thread that finds it taken soon yields its core.
using SchedulerMutex = tbb::spin_mutex;

// A one-time event that a thread waits for while it helps an executor. Signal and Await are called
// under the same mutex.
class Waiter {
 public:
  void Signal();

  // Unlocks `lock` while it waits.
  void Await(Executor& executor, std::unique_lock<SchedulerMutex>& lock) noexcept;

  // Whether this thread is inside an Await whose event has come, and so should start no more jobs.
  static bool ThisThreadCanReturn();

 private:
  std::atomic<bool> signalled_ = false;
  Waker* waker_ = nullptr;
};

}  // namespace tally::internal
