#include <algorithm>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "tally/engine/executor.h"
#include "tally/engine/threaded_executor.h"
#include "tally/engine/worker_pool.h"

namespace tally::internal {
namespace {

// A parallel loop that any thread may help with. One that comes after the end finds nothing to do.
class SharedLoop {
 public:
  SharedLoop(int64_t count, absl::FunctionRef<void(int64_t)> body) : count_(count), body_(body) {}

  void Help() {
    std::unique_lock lock(mutex_);
    ++helpers_;
    while (next_ < count_) {
      const int64_t index = next_++;
      lock.unlock();
      try {
        body_(index);
        lock.lock();
      } catch (...) {
        lock.lock();
        if (!failure_) failure_ = std::current_exception();
        next_ = count_;
      }
    }
    if (--helpers_ == 0) idle_.notify_one();
  }

  void Complete() {
    Help();
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [this] { return helpers_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  const int64_t count_;
  const absl::FunctionRef<void(int64_t)> body_;
  std::mutex mutex_;
  std::condition_variable idle_;
  int64_t next_ = 0;
  int helpers_ = 0;
  std::exception_ptr failure_;
};

class JthreadExecutor final : public ThreadedExecutor {
 public:
  explicit JthreadExecutor(int thread_count)
      : ThreadedExecutor(thread_count), computing_(threads()), blocking_(threads()) {}

  void Submit(Job& job) override {
    (job.blocks() ? blocking_ : computing_).Submit([&job] { job.Execute(); });
  }

  void Wait(absl::FunctionRef<void(Waker&)> arm) override {
    const WorkerPool::StepAside aside;
    Sleep(arm);
  }

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) override {
    const auto loop = std::make_shared<SharedLoop>(count, body);
    try {
      for (int64_t i = 1; i < std::min<int64_t>(count, threads()); ++i) {
        computing_.Submit([loop] { loop->Help(); });
      }
    } catch (...) {
      loop->Complete();  // The helpers that did start are using `body`.
      throw;
    }
    loop->Complete();
  }

 private:
  WorkerPool computing_;
  WorkerPool blocking_;
};

}  // namespace

std::unique_ptr<Executor> MakeThreadExecutor(int threads) {
  return std::make_unique<JthreadExecutor>(threads);
}

}  // namespace tally::internal
