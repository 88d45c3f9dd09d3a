#include "tally/engine/loop_team.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/container/fixed_array.h"
#include "tally/engine/exec/cores.h"
#include "tally/engine/waiter.h"

namespace tally::internal {
namespace {

// Longer than the serial stretches of a training step.
constexpr std::chrono::microseconds kLinger{500};

// Then a helper goes back, as other Runtimes and the program's own oneTBB tasks share the workers.
constexpr std::chrono::milliseconds kLongestStay{10};

// Yields now and then, so that a machine with more threads than cores still gets on.
template <typename Done>
void SpinUntil(const Done& done) {
  constexpr int kSpinsPerYield = 64;
  for (int spins = 1; !done(); ++spins) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    if (spins % kSpinsPerYield == 0) std::this_thread::yield();
  }
}

}  // namespace

// Each thread starts on a share of its own, the same from loop to loop, where its cache is warm.
// Then it helps with the other shares, so a thread that comes late delays nobody.
class LoopTeam::Loop {
 public:
  Loop(int64_t count, int share_count, absl::FunctionRef<void(int64_t)> body)
      : shares_(share_count), body_(body) {
    for (int i = 0; i < share_count; ++i) {
      shares_[i].next.store(count * i / share_count, std::memory_order_relaxed);
      shares_[i].end = count * (i + 1) / share_count;
    }
  }

  int share_count() const { return static_cast<int>(shares_.size()); }

  void WorkFrom(int own) noexcept try {
    for (int i = 0; i < share_count(); ++i) {
      Share& share = shares_[(own + i) % share_count()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) body_(index);
      }
    }
  } catch (...) {
    if (!failed_.exchange(true)) failure = std::current_exception();
  }

  const int leaders_core = CurrentCore();
  Loop* older = nullptr;
  int joined = 1;                // With the leader. Under the team's mutex.
  std::atomic<int> working = 0;  // Helpers.
  std::exception_ptr failure;

  bool HasRoom() const {
    return joined < share_count() &&
           std::ranges::any_of(
               shares_,
               [](const Share& share) {
                 return share.next.load(std::memory_order_relaxed) < share.end;
               });
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  absl::FixedArray<Share, 64> shares_;
  const absl::FunctionRef<void(int64_t)> body_;
  std::atomic<bool> failed_ = false;
};

void LoopTeam::Lead(int64_t count, absl::FunctionRef<void(int64_t)> body,
                    absl::FunctionRef<void()> recruit) {
  const auto shares = static_cast<int>(std::min<int64_t>(count, threads_));
  if (shares <= 1) {
    for (int64_t index = 0; index < count; ++index) body(index);
    return;
  }
  Loop loop(count, shares, body);
  for (int wanted = Open(loop); wanted > 0; --wanted) {
    try {
      recruit();
    } catch (...) {  // Out of memory or of threads, so the loop makes do with fewer.
      const std::lock_guard lock(mutex_);
      --helpers_;
    }
  }
  loop.WorkFrom(0);
  Close(loop);
  SpinUntil([&] { return loop.working.load(std::memory_order_acquire) == 0; });
  if (loop.failure) std::rethrow_exception(loop.failure);
}

void LoopTeam::Help(absl::FunctionRef<bool()> needed_elsewhere) noexcept {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point last = Clock::now() + kLongestStay;
  for (bool may_leave = false;;) {
    const uint64_t seen = opened_.load(std::memory_order_relaxed);
    if (!JoinOrLeave(may_leave)) return;
    const Clock::time_point limit = std::min(Clock::now() + kLinger, last);
    SpinUntil([&] {
      may_leave = Waiter::ThisThreadIsDue() || needed_elsewhere() || Clock::now() > limit;
      return may_leave || opened_.load(std::memory_order_relaxed) != seen;
    });
  }
}

int LoopTeam::Open(Loop& loop) {
  const std::lock_guard lock(mutex_);
  loop.older = std::exchange(newest_, &loop);
  opened_.fetch_add(1, std::memory_order_relaxed);
  int wanted = 0;
  for (const Loop* open = newest_; open != nullptr; open = open->older) {
    wanted += open->share_count() - 1;
  }
  const int missing = std::max(std::min(wanted, threads_ - 1) - helpers_, 0);
  helpers_ += missing;
  return missing;
}

void LoopTeam::Close(Loop& loop) {
  const std::lock_guard lock(mutex_);
  Loop** link = &newest_;
  while (*link != &loop) link = &(*link)->older;
  *link = loop.older;
}

// Works on loops until none has room. Leaving is decided under the mutex, so that no loop counts on
// a helper that is gone. Returns whether this thread stays.
bool LoopTeam::JoinOrLeave(bool may_leave) {
  while (true) {
    std::unique_lock lock(mutex_);
    Loop* loop = Waiter::ThisThreadIsDue() ? nullptr : newest_;
    while (loop != nullptr && !loop->HasRoom()) loop = loop->older;
    if (loop == nullptr) {
      if (may_leave) --helpers_;
      return !may_leave;
    }
    const int share = loop->joined++;
    const int leaders_core = loop->leaders_core;
    loop->working.fetch_add(1, std::memory_order_relaxed);
    lock.unlock();
    AvoidCore(leaders_core);
    loop->WorkFrom(share);
    loop->working.fetch_sub(1, std::memory_order_release);
    may_leave = false;
  }
}

}  // namespace tally::internal
