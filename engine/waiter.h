#pragma once

#include <atomic>
#include <mutex>

#include "tally/engine/executor.h"

namespace tally::internal {

// A one-time event that a thread waits for while it helps an executor. Signal and Await are called
// under the same mutex.
class Waiter {
 public:
  void Signal();

  // Unlocks `lock` while it waits.
  void Await(Executor& executor, std::unique_lock<std::mutex>& lock) noexcept;

  // Whether this thread runs jobs within an Await that could return by now.
  static bool ThisThreadIsDue();

 private:
  std::atomic<bool> signalled_ = false;
  Waker* waker_ = nullptr;
};

}  // namespace tally::internal
