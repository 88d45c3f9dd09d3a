#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <optional>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/config.h"
#include "tally/base/error.h"
#include "tally/engine/exec/affinity.h"
#include "tests/engine/fixture.h"

namespace tally::internal {
namespace {

using ExecutorTest = EngineFixture;
INSTANTIATE_TEST_SUITE_P(, ExecutorTest, AllExecutors(), testing::PrintToStringParamName());

void ExpectEachIndexOnce(Executor& executor) {
  for (const int64_t count : {0, 1, 2, 3, 7, 1000}) {
    std::vector<int> calls(count);
    executor.ParallelFor(count, [&](int64_t index) { ++calls[index]; });
    EXPECT_EQ(calls, std::vector<int>(count, 1));
  }
}

TEST_P(ExecutorTest, ALoopCallsEachIndexOnceFromAnyThread) {
  const auto loop = [&] { ExpectEachIndexOnce(scheduler.executor()); };
  for (int i = 0; i < 8; ++i) {
    PushKernel(loop, {});
    engine.Push(loop, {});
    loop();
  }
  scheduler.executor().ParallelFor(4, [&](int64_t) { loop(); });
  scheduler.WaitAll();
}

TEST_P(ExecutorTest, ALoopThrowsWhatItsBodyThrows) {
  const auto body = [](int64_t index) {
    if (index == 41) throw std::range_error("row 41");
  };
  EXPECT_THAT([&] { scheduler.executor().ParallelFor(64, body); },
              ThrowsWith<std::range_error>("row 41"));
  ExpectEachIndexOnce(scheduler.executor());
}

TEST(ExecutorPolicyTest, OnlyLargeTasksLeaveTheCallerAndOnlyIfThereAreWorkers) {
  constexpr int64_t kLarge = 100'000'000;
  EXPECT_TRUE(MakeParallelExecutor(2)->PrefersCaller(1000));
  EXPECT_FALSE(MakeParallelExecutor(2)->PrefersCaller(kLarge));
  EXPECT_TRUE(MakeParallelExecutor(1)->PrefersCaller(kLarge));
  EXPECT_TRUE(MakeSerialExecutor()->PrefersCaller(kLarge));
  EXPECT_FALSE(MakeShuffledExecutor(0)->PrefersCaller(0));
}

TEST(ExecutorPolicyTest, TheThreadCountIsChecked) {
  EXPECT_GE(MakeParallelExecutor(0)->threads(), 1);
  EXPECT_THAT([] { MakeParallelExecutor(-1); }, ThrowsWith<InvalidArgument>("threads is -1"));
  EXPECT_THROW(MakeParallelExecutor(1'000'000), InvalidArgument);
}

TEST(ExecutorPolicyTest, ASmallExecutorLeavesTheProcessWideLimitAlone) {
  using tbb::global_control;
  const auto large = MakeParallelExecutor(6);
  const size_t limit = global_control::active_value(global_control::max_allowed_parallelism);
  const auto small = MakeParallelExecutor(1);
  EXPECT_EQ(global_control::active_value(global_control::max_allowed_parallelism), limit);
  Rendezvous all(6);
  large->ParallelFor(6, [&](int64_t) { all.ArriveAndWait(); });
}

TEST(ExecutorPolicyTest, EveryLoopGetsItsHelpersWhetherTheyLingerOrHaveLeft) {
  for (const auto& executor : {MakeParallelExecutor(3), MakeThreadExecutor(3)}) {
    for (int pause = 0; pause < 1000; pause += 20) {
      Rendezvous all(3);
      executor->ParallelFor(3, [&](int64_t) { all.ArriveAndWait(); });
      std::this_thread::sleep_for(std::chrono::microseconds(pause));
    }
  }
}

// No call returns before all have begun, so nobody can take another's share. The threads are plain
// ones, because oneTBB may lend others from one loop to the next.
TEST(ExecutorPolicyTest, AThreadKeepsItsShareFromLoopToLoop) {
  constexpr int kThreads = 5;
  const auto executor = MakeThreadExecutor(kThreads);
  const auto owners_of_shares = [&] {
    std::vector<std::thread::id> owners(kThreads);
    Rendezvous all(kThreads);
    executor->ParallelFor(kThreads, [&](int64_t index) {
      owners[index] = std::this_thread::get_id();
      all.ArriveAndWait();
    });
    return owners;
  };
  const std::vector<std::thread::id> first = owners_of_shares();
  for (int pause = 0; pause < 1000; pause += 20) {
    std::this_thread::sleep_for(std::chrono::microseconds(pause));
    ASSERT_EQ(owners_of_shares(), first);
  }
}

TEST(ExecutorPolicyTest, NoMoreCallsOverlapThanThereAreThreads) {
  Scheduler scheduler(MakeParallelExecutor(2));
  std::atomic<int> running = 0;
  const auto body = [&](int64_t) {
    EXPECT_LE(++running, 2);
    std::this_thread::yield();
    --running;
  };
  Engine engine(scheduler);
  engine.Push([&] { scheduler.executor().ParallelFor(500, body); }, {});
  engine.WaitAll();
}

TEST(ExecutorPolicyTest, AKernelMayOutliveTheThreadThatPushedIt) {
  Scheduler scheduler(MakeParallelExecutor(2));
  Rendezvous pusher_gone(1);
  bool ran = false;
  const auto kernel = [&] {
    pusher_gone.Wait();
    ran = true;
  };
  std::jthread([&] { scheduler.Push(std::make_unique<FunctionTask>(kernel), {}); }).join();
  pusher_gone.Arrive();
  scheduler.WaitAll();
  EXPECT_TRUE(ran);
}

TEST(ExecutorPolicyTest, AnExecutorEndsThoughEveryWorkerIsTaken) {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  GTEST_SKIP() << "ThreadSanitizer cannot see oneTBB's synchronization.";
#endif
  const int workers = tbb::this_task_arena::max_concurrency();
  Rendezvous all(workers);
  tbb::parallel_for(0, workers, [&](int) {
    all.ArriveAndWait();
    ExpectEachIndexOnce(*MakeParallelExecutor(2));
  });
}

TEST(ExecutorPolicyTest, ThreadsThatWaitRunTheKernelsIfEveryWorkerIsTaken) {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  GTEST_SKIP() << "ThreadSanitizer cannot see oneTBB's synchronization.";
#endif
  Scheduler scheduler(MakeParallelExecutor(2));
  const int workers = tbb::this_task_arena::max_concurrency();
  Rendezvous all(workers);
  std::atomic<int> count = 0;
  tbb::parallel_for(0, workers, [&](int) {
    all.ArriveAndWait();
    for (int i = 0; i < 100; ++i) {
      scheduler.Push(std::make_unique<FunctionTask>([&] { ++count; }), {});
      scheduler.WaitAll();
    }
  });
  EXPECT_EQ(count, 100 * workers);
}

TEST(ExecutorPolicyTest, AThreadThatAvoidsACoreIsNotPinned) {
  std::jthread([] {
    cpu_set_t before;
    cpu_set_t after;
    ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
    AvoidCore(CurrentCore());
    ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
    EXPECT_TRUE(CPU_EQUAL(&before, &after));
  }).join();
}

TEST(ExecutorPolicyTest, TheShuffledOrderFollowsTheSeed) {
  const auto order_for = [](uint64_t seed) {
    std::vector<int> order;
    Scheduler scheduler(MakeShuffledExecutor(seed));
    for (int i = 0; i < 20; ++i) {
      scheduler.Push(std::make_unique<FunctionTask>([&order, i] { order.push_back(i); }), {});
    }
    EXPECT_TRUE(order.empty());
    scheduler.WaitAll();
    return order;
  };
  EXPECT_EQ(order_for(1), order_for(1));
  EXPECT_NE(order_for(1), order_for(2));
}

TEST(ExecutorPolicyTest, ATaskThatCannotBeSubmittedFails) {
  class FullExecutor final : public Executor {
    void Submit(Job&) override { throw std::bad_alloc(); }
    void Wait(absl::FunctionRef<void(Waker&)>) override { std::abort(); }
    void ParallelFor(int64_t, absl::FunctionRef<void(int64_t)>) override { std::abort(); }
    int threads() const override { return 1; }
    bool PrefersCaller(int64_t) const override { return false; }
  };
  Scheduler scheduler(std::make_unique<FullExecutor>());
  Engine engine(scheduler);
  const Var var = engine.NewVar();
  engine.Push([] { ADD_FAILURE(); }, {.writes = {var}});
  EXPECT_THROW(engine.Wait(var), std::bad_alloc);
  EXPECT_THROW(engine.WaitAll(), std::bad_alloc);
}

// Whether the expectations of `body` hold in a forked child, and it ends.
bool PassesInChild(absl::FunctionRef<void()> body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

using ForkTest = testing::TestWithParam<ExecutorCase>;
INSTANTIATE_TEST_SUITE_P(, ForkTest, testing::Values(kPlainThreads, kParallel),
                         testing::PrintToStringParamName());

TEST_P(ForkTest, AChildGetsAnErrorFromItsParentsScheduler) {
  std::optional<Scheduler> parents(GetParam().make(1));
  Engine parents_engine(*parents);
  const Var var = parents_engine.NewVar();
  Rendezvous gate(1);
  Rendezvous started(1);
  parents_engine.Push(
      [&] {
        started.Arrive();
        gate.Wait();
      },
      {.writes = {var}});
  started.Wait();
  EXPECT_TRUE(PassesInChild([&] {
    const auto names_fork = ThrowsWith<Error>("before fork()");
    EXPECT_TRUE(parents->inherited());
    EXPECT_THAT([&] { parents_engine.Push([] {}, {}); }, names_fork);
    EXPECT_THAT([&] { parents_engine.Wait(var); }, names_fork);
    EXPECT_THAT([&] { parents_engine.WaitAll(); }, names_fork);
    EXPECT_THAT([&] { parents->TryRun([] {}, {}); }, names_fork);
    EXPECT_THAT([&] { parents->Run([] {}, {}); }, names_fork);
    parents.reset();
  }));
  gate.Arrive();
  parents_engine.Wait(var);
}

TEST_P(ForkTest, AChildCanStartThreadsOfItsOwn) {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  GTEST_SKIP() << "ThreadSanitizer forbids threads in the child of a process that has several.";
#endif
  const auto use_all_threads = [](Scheduler& scheduler) {
    Rendezvous all(3);
    const auto loop = [&] {
      scheduler.executor().ParallelFor(3, [&](int64_t) { all.ArriveAndWait(); });
    };
    scheduler.Push(std::make_unique<FunctionTask>(loop), {});
    scheduler.WaitAll();
  };
  Scheduler parents(GetParam().make(1));
  use_all_threads(parents);
  EXPECT_TRUE(PassesInChild([&] {
    Scheduler own(GetParam().make(1));
    use_all_threads(own);
  }));
}

TEST_P(ForkTest, WithoutThreadsTheCallerDoesTheWork) {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  GTEST_SKIP() << "ThreadSanitizer forbids threads in the child of a process that has several.";
#endif
  const auto parents = GetParam().make(1);
  EXPECT_TRUE(PassesInChild([] {
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, size_t{1} << 60);
    pthread_setattr_default_np(&impossible);
    Scheduler scheduler(GetParam().make(1));
    std::thread::id runner;
    const auto kernel = [&] {
      runner = std::this_thread::get_id();
      ExpectEachIndexOnce(scheduler.executor());
    };
    scheduler.Push(std::make_unique<FunctionTask>(kernel), {});
    scheduler.WaitAll();
    EXPECT_EQ(runner, std::this_thread::get_id());
    Engine engine(scheduler);
    engine.Push([] {}, {});
    EXPECT_THROW(engine.WaitAll(), std::system_error);
  }));
}

}  // namespace
}  // namespace tally::internal
