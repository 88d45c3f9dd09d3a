#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/base/config.h"
#include "absl/cleanup/cleanup.h"
#include "tally/engine/exec/worker_pool.h"
#include "tally/engine/executor.h"
#include "tally/engine/fork.h"
#include "tally/engine/threaded_executor.h"

namespace tally::internal {
namespace {

// The limit is process-wide and the lowest one wins, so this never sets one below the present.
void RaiseThreadLimit(size_t threads) {
  constexpr auto kLimit = tbb::global_control::max_allowed_parallelism;
  static std::mutex mutex;
  static size_t highest = tbb::info::default_concurrency();
  static tbb::global_control* control = nullptr;  // Outlives every static Runtime.

  const std::lock_guard lock(mutex);
  if (threads <= std::max(highest, tbb::global_control::active_value(kLimit))) return;
  delete std::exchange(control, new tbb::global_control(kLimit, threads));
  highest = threads;
}

// Holds a task group open with a task that never runs, so that its waiter runs other jobs.
class GroupWaker final : public Waker {
 public:
  explicit GroupWaker(tbb::task_group& group) : handle_(group.defer([] {})) {}
  void Wake() override { const tbb::task_handle released = std::move(handle_); }

 private:
  tbb::task_handle handle_;
};

class TbbExecutor final : public ThreadedExecutor {
 public:
  explicit TbbExecutor(int thread_count)
      : ThreadedExecutor(thread_count),
        arena_(threads(), /*reserved_for_masters=*/1),
        blocking_(threads()) {
    RaiseThreadLimit(threads());
    arena_.initialize();
  }

  // A job still uses the scheduler for a moment after it has reported its end. And helpers that
  // were recruited may find no free worker, so this thread takes them.
  ~TbbExecutor() noexcept override {
    DismissHelpers();
    arena_.execute([this] { enqueued_.wait(); });
  }

  void Submit(Job& job) override {
    if (job.blocks()) return blocking_.Submit([&job] { job.Execute(); });
    Compute(job);
  }

  void Wait(absl::FunctionRef<void(Waker&)> arm) override {
    const WorkerPool::StepAside aside;
    const bool helped = TryInArena([&] {
      tbb::task_group group;
      GroupWaker waker(group);
      arm(waker);
      group.wait();
    });
    if (!helped) Sleep(arm);
  }

 private:
  void Enqueue(std::function<void()> work) override {
    arena_.enqueue(enqueued_.defer([this, work = std::move(work)] { AsMember(work); }));
  }

  void AsMember(absl::FunctionRef<void()> work) {
    const absl::Cleanup leave = [outer = std::exchange(member_of_, this)] { member_of_ = outer; };
    work();
  }

  // Runs `work` on this thread and in the arena, unless another caller has the one slot for that.
  bool TryInArena(absl::FunctionRef<void()> work) {
    if (member_of_ == this) {
      work();
      return true;
    }
    if (caller_slot_taken_.exchange(true, std::memory_order_acquire)) return false;
    const absl::Cleanup vacate = [this] {
      caller_slot_taken_.store(false, std::memory_order_release);
    };
    arena_.execute([&] { AsMember(work); });
    return true;
  }

  static inline thread_local const TbbExecutor* member_of_ = nullptr;

  tbb::task_arena arena_;
  std::atomic<bool> caller_slot_taken_ = false;
  tbb::task_group_context context_{tbb::task_group_context::isolated};  // Nobody can cancel it.
  tbb::task_group enqueued_{context_};

  // Not a second arena: oneTBB counts a blocked worker as available, and wakes none in its place.
  WorkerPool blocking_;
};

bool TbbIsUsable() {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  return false;  // The library is not instrumented, so its hand-overs would look like races.
#else
  static const ForkMark kFirstUse;  // A child inherits its books, but no workers.
  return !kFirstUse.inherited();
#endif
}

}  // namespace

std::unique_ptr<Executor> MakeParallelExecutor(int threads) {
  if (!TbbIsUsable()) return MakeThreadExecutor(threads);
  return std::make_unique<TbbExecutor>(threads);
}

}  // namespace tally::internal
