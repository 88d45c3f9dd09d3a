#include "tally/engine/threaded_executor.h"

#include <oneapi/tbb/info.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tally/base/message.h"
#include "tally/engine/exec/cores.h"

namespace tally::internal {
namespace {

constexpr int kMaxThreads = 1024;

// About 15 microseconds of vector work. Less gains nothing from a trip to another thread.
constexpr int64_t kMinCostForWorker = 500'000;

int ResolveThreads(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    Reject("threads is ", threads, ", but must be from 1 to ", kMaxThreads,
           ", or 0 for one per core");
  }
  if (threads != 1) UndoOpenMpBinding();
  // Unlike std::thread::hardware_concurrency, this respects the process's affinity mask.
  return threads > 0 ? threads : tbb::info::default_concurrency();
}

class Sleeper final : public Waker {
 public:
  void Wake() override {
    const std::lock_guard lock(mutex_);  // Keeps the sleeper from leaving before the notification.
    woken_ = true;
    changed_.notify_one();
  }

  void Sleep() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return woken_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
};

}  // namespace

ThreadedExecutor::ThreadedExecutor(int threads) : threads_(ResolveThreads(threads)) {}

template <typename Work>
void ThreadedExecutor::Start(Work work) {
  Enqueue([work, thread = std::this_thread::get_id(), core = CurrentCore()] {
    if (thread != std::this_thread::get_id()) AvoidCore(core);
    work();
  });
}

void ThreadedExecutor::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  team_.Lead(count, body, [this] {
    Start([this] {
      team_.Help([this] { return waiting_jobs_.load(std::memory_order_relaxed) > 0; });
    });
  });
}

void ThreadedExecutor::Compute(Job& job) {
  ++waiting_jobs_;
  absl::Cleanup uncount = [this] { --waiting_jobs_; };
  Start([this, &job] {
    --waiting_jobs_;
    job.Execute();
  });
  std::move(uncount).Cancel();
}

bool ThreadedExecutor::PrefersCaller(int64_t cost) const {
  return threads_ == 1 || cost < kMinCostForWorker;
}

void ThreadedExecutor::Sleep(absl::FunctionRef<void(Waker&)> arm) {
  Sleeper sleeper;
  arm(sleeper);
  sleeper.Sleep();
}

}  // namespace tally::internal
