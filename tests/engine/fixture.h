#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <ostream>
#include <utility>

#include "tally/engine/engine.h"
#include "tally/engine/scheduler.h"

namespace tally::internal {

struct ExecutorCase {
  const char* name;
  std::unique_ptr<Executor> (*make)(uint64_t seed);

  friend std::ostream& operator<<(std::ostream& out, const ExecutorCase& self) {
    return out << self.name;
  }
};

inline constexpr ExecutorCase kSerial{"Serial", [](uint64_t) { return MakeSerialExecutor(); }};
inline constexpr ExecutorCase kShuffled{"Shuffled", MakeShuffledExecutor};
inline constexpr ExecutorCase kPlainThreads{"PlainThreads",
                                            [](uint64_t) { return MakeThreadExecutor(3); }};
inline constexpr ExecutorCase kParallel{"Parallel",
                                        [](uint64_t) { return MakeParallelExecutor(3); }};
inline constexpr ExecutorCase kOneThread{"OneThread",
                                         [](uint64_t) { return MakeParallelExecutor(1); }};

inline auto AllExecutors() {
  return ::testing::Values(kSerial, kShuffled, kPlainThreads, kParallel, kOneThread);
}

class FunctionTask final : public Task {
 public:
  explicit FunctionTask(std::function<void()> work) : work_(std::move(work)) {}
  void Run() override { work_(); }

 private:
  std::function<void()> work_;
};

// A meeting of `count` arrivals. The time limit only turns a deadlock into a failed test.
class Rendezvous {
 public:
  explicit Rendezvous(int count) : missing_(count) {}

  void Arrive() {
    const std::lock_guard lock(mutex_);
    --missing_;
    changed_.notify_all();
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(changed_.wait_for(lock, std::chrono::minutes(1), [&] { return missing_ <= 0; }));
  }

  void ArriveAndWait() {
    Arrive();
    Wait();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int missing_;
};

class EngineFixture : public ::testing::TestWithParam<ExecutorCase> {
 protected:
  using Accesses = std::initializer_list<Access>;

  // Pushes a task that does not block, as an operator does.
  void PushKernel(std::function<void()> work, Accesses accesses) {
    scheduler.Push(std::make_unique<FunctionTask>(std::move(work)), accesses);
  }

  void Read(Variable& variable) {
    scheduler.Run([] {}, Accesses{{&variable, Use::kRead}});
  }

  Variable a, b, c;
  Scheduler scheduler{GetParam().make(1)};
  Engine engine{scheduler};
  const Var x = engine.NewVar();
  const Var y = engine.NewVar();
};

template <typename Exception>
auto ThrowsWith(const char* text) {
  return ::testing::ThrowsMessage<Exception>(::testing::HasSubstr(text));
}

}  // namespace tally::internal
