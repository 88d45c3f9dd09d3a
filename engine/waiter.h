// How a thread waits for one event, or for a number of tasks.
#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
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

// Counts unfinished tasks, and lets threads wait for the count to fall. Every method needs the
// scheduler's mutex.
class Backlog {
 public:
  // A task's place in push order. A task that another one pushes shares the pusher's ticket.
  using Ticket = uint64_t;

  size_t size() const { return size_; }

  Ticket NewTicket() { return next_ticket_++; }
  void Add(Ticket ticket) noexcept;
  void Remove(Ticket ticket) noexcept;

  // Waits until no task has a ticket that was issued before this call.
  void AwaitEarlier(Executor& executor, std::unique_lock<SchedulerMutex>& lock) noexcept {
    Await(size_, /*counts_any=*/false, executor, lock);
  }

  // Waits until `count` more tasks, at most size(), have finished.
  void AwaitAny(size_t count, Executor& executor, std::unique_lock<SchedulerMutex>& lock) noexcept {
    Await(count, /*counts_any=*/true, executor, lock);
  }

 private:
  struct Countdown {
    size_t remaining;
    bool counts_any;  // Else only tickets below `horizon`.
    Ticket horizon;
    Countdown* next;
    Waiter waiter{};
  };

  void Await(size_t count, bool counts_any, Executor& executor,
             std::unique_lock<SchedulerMutex>& lock);

  size_t size_ = 0;
  Ticket next_ticket_ = 0;
  Countdown* countdowns_ = nullptr;  // They live on the stacks of the waiting threads.
};

}  // namespace tally::internal
