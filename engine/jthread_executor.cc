#include <functional>
#include <memory>
#include <utility>

#include "tally/engine/exec/worker_pool.h"
#include "tally/engine/executor.h"
#include "tally/engine/threaded_executor.h"

namespace tally::internal {
namespace {

class JthreadExecutor final : public ThreadedExecutor {
 public:
  explicit JthreadExecutor(int thread_count)
      : ThreadedExecutor(thread_count), computing_(threads()), blocking_(threads()) {}

  ~JthreadExecutor() override { DismissHelpers(); }

  void Submit(Job& job) override {
    if (job.blocks()) return blocking_.Submit([&job] { job.Execute(); });
    Compute(job);
  }

  void Wait(absl::FunctionRef<void(Waker&)> arm) override {
    const WorkerPool::StepAside aside;
    Sleep(arm);
  }

 private:
  void Enqueue(std::function<void()> work) override { computing_.Submit(std::move(work)); }

  WorkerPool computing_;
  WorkerPool blocking_;
};

}  // namespace

std::unique_ptr<Executor> MakeThreadExecutor(int threads) {
  return std::make_unique<JthreadExecutor>(threads);
}

}  // namespace tally::internal
