#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "tally/engine/executor.h"

namespace tally::testing {

// Claims `threads` threads and free barriers, so that even small calls run in waves.
class FreeBarriers final : public internal::Executor {
 public:
  FreeBarriers(std::unique_ptr<Executor> inner, int threads, std::atomic<int>& loops)
      : inner_(std::move(inner)), threads_(threads), loops_(loops) {}

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) override {
    ++loops_;
    inner_->ParallelFor(count, body);
  }
  void Submit(internal::Job& job) override { inner_->Submit(job); }
  void Wait(absl::FunctionRef<void(internal::Waker&)> arm) override { inner_->Wait(arm); }
  int threads() const override { return threads_; }
  bool PrefersCaller(int64_t cost) const override { return inner_->PrefersCaller(cost); }
  int64_t barrier_cost() const override { return 0; }

 private:
  std::unique_ptr<Executor> inner_;
  int threads_;
  std::atomic<int>& loops_;
};

}  // namespace tally::testing
