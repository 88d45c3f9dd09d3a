#include <algorithm>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "tally/engine/executor.h"

namespace tally::internal {
namespace {

// Runs jobs on the threads that wait, one at a time. A job that waits runs others inside itself.
class SerialExecutor : public Executor {
 public:
  void Submit(Job& job) final {
    const std::lock_guard lock(mutex_);
    queue_.push_back(&job);
    changed_.notify_all();
  }

  void Wait(absl::FunctionRef<void(Waker&)> arm) final {
    Flag flag(*this);
    arm(flag);
    const std::thread::id self = std::this_thread::get_id();
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] {
        return flag.raised || (!queue_.empty() && (runner_ == self || runner_ == kNobody));
      });
      if (flag.raised) return;
      MoveNextToFront(queue_);
      Job* const job = queue_.front();
      queue_.pop_front();
      const std::thread::id outer = std::exchange(runner_, self);
      lock.unlock();
      job->Execute();
      lock.lock();
      runner_ = outer;
      changed_.notify_all();
    }
  }

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) override {
    for (int64_t index = 0; index < count; ++index) body(index);
  }

  int threads() const final { return 1; }
  bool PrefersCaller(int64_t /*cost*/) const override { return true; }

 private:
  struct Flag final : Waker {
    explicit Flag(SerialExecutor& executor) : owner(executor) {}

    void Wake() override {
      const std::lock_guard lock(owner.mutex_);
      raised = true;
      owner.changed_.notify_all();
    }

    SerialExecutor& owner;
    bool raised = false;
  };

  virtual void MoveNextToFront(std::deque<Job*>& /*queue*/) {}

  static inline const std::thread::id kNobody;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job*> queue_;
  std::thread::id runner_;
};

class ShuffledExecutor final : public SerialExecutor {
 public:
  explicit ShuffledExecutor(uint64_t seed) : random_(seed) {}

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) override {
    std::vector<int64_t> order(std::max<int64_t>(count, 0));
    std::iota(order.begin(), order.end(), 0);
    {
      const std::lock_guard lock(random_mutex_);
      std::ranges::shuffle(order, random_);
    }
    for (const int64_t index : order) body(index);
  }

  bool PrefersCaller(int64_t /*cost*/) const override { return false; }
  bool AllowsShortcuts() const override { return false; }

 private:
  void MoveNextToFront(std::deque<Job*>& queue) override {
    const std::lock_guard lock(random_mutex_);
    std::swap(queue.front(), queue[random_() % queue.size()]);
  }

  std::mutex random_mutex_;
  std::mt19937_64 random_;
};

}  // namespace

std::unique_ptr<Executor> MakeSerialExecutor() { return std::make_unique<SerialExecutor>(); }

std::unique_ptr<Executor> MakeShuffledExecutor(uint64_t seed) {
  return std::make_unique<ShuffledExecutor>(seed);
}

}  // namespace tally::internal
