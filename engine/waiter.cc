#include "tally/engine/waiter.h"

#include <utility>

namespace tally::internal {
namespace {

thread_local const Waiter* innermost_waiter = nullptr;

}  // namespace

void Waiter::Signal() {
  signalled_ = true;
  if (waker_ != nullptr) std::exchange(waker_, nullptr)->Wake();
}

void Waiter::Await(Executor& executor, std::unique_lock<SchedulerMutex>& lock) noexcept {
  if (signalled_) return;
  const Waiter* const outer = std::exchange(innermost_waiter, this);
  lock.unlock();
  executor.Wait([&](Waker& waker) {
    const std::lock_guard relock(*lock.mutex());
    waker_ = &waker;
    if (signalled_) Signal();
  });
  lock.lock();
  innermost_waiter = outer;
}

bool Waiter::ThisThreadCanReturn() {
  return innermost_waiter != nullptr && innermost_waiter->signalled_;
}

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

void Backlog::Await(size_t count, bool counts_any, Executor& executor,
                    std::unique_lock<SchedulerMutex>& lock) {
  if (count == 0) return;
  Countdown countdown{count, counts_any, next_ticket_, countdowns_};
  countdowns_ = &countdown;
  countdown.waiter.Await(executor, lock);
}

}  // namespace tally::internal
