#include "tally/engine/backlog.h"

namespace tally::internal {

void Backlog::Add(Ticket ticket) noexcept {
  ++size_;
  for (Countdown* countdown = countdowns_; countdown != nullptr; countdown = countdown->next) {
    if (!countdown->counts_any && ticket < countdown->horizon) ++countdown->remaining;
  }
}

void Backlog::Remove(Ticket ticket) noexcept {
  --size_;
  for (Countdown** link = &countdowns_; *link != nullptr;) {
    Countdown& countdown = **link;
    if ((countdown.counts_any || ticket < countdown.horizon) && --countdown.remaining == 0) {
      *link = countdown.next;
      countdown.waiter.Signal();
    } else {
      link = &countdown.next;
    }
  }
}

void Backlog::AwaitEarlier(Executor& executor, std::unique_lock<SchedulerMutex>& lock) noexcept {
  Await(size_, /*counts_any=*/false, executor, lock);
}

void Backlog::AwaitAny(size_t count, Executor& executor,
                       std::unique_lock<SchedulerMutex>& lock) noexcept {
  Await(count, /*counts_any=*/true, executor, lock);
}

void Backlog::Await(size_t count, bool counts_any, Executor& executor,
                    std::unique_lock<SchedulerMutex>& lock) {
  if (count == 0) return;
  Countdown countdown{count, counts_any, next_ticket_, countdowns_};
  countdowns_ = &countdown;
  countdown.waiter.Await(executor, lock);
}

}  // namespace tally::internal
