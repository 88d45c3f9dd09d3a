#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "tally/engine/executor.h"
#include "tally/engine/waiter.h"

namespace tally::internal {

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
  void AwaitEarlier(Executor& executor, std::unique_lock<SchedulerMutex>& lock) noexcept;

  // Waits until `count` more tasks, at most size(), have finished.
  void AwaitAny(size_t count, Executor& executor, std::unique_lock<SchedulerMutex>& lock) noexcept;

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
