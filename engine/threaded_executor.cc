#include "tally/engine/threaded_executor.h"

#include <oneapi/tbb/info.h>

#include <condition_variable>
#include <mutex>

#include "tally/base/message.h"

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

bool ThreadedExecutor::PrefersCaller(int64_t cost) const {
  return threads_ == 1 || cost < kMinCostForWorker;
}

void ThreadedExecutor::Sleep(absl::FunctionRef<void(Waker&)> arm) {
  Sleeper sleeper;
  arm(sleeper);
  sleeper.Sleep();
}

}  // namespace tally::internal
