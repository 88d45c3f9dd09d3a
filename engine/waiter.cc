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

}  // namespace tally::internal
