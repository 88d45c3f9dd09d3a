#include <atomic>
#include <cstdlib>
#include <memory>
#include <thread>

#include "absl/base/config.h"
#include "tally/base/error.h"
#include "tally/base/guards.h"
#include "tally/base/op_scope.h"
#include "tests/engine/fixture.h"

namespace tally::internal {
namespace {

using EngineTest = EngineFixture;
INSTANTIATE_TEST_SUITE_P(, EngineTest, AllExecutors(), testing::PrintToStringParamName());

TEST_P(EngineTest, WaitCoversEarlierWritersAndReaders) {
  int value = 0;
  std::atomic<int> sum = 0;
  engine.Push([&] { value = 7; }, {.reads = {x, x}, .writes = {x, x}});
  for (int i = 0; i < 10; ++i) engine.Push([&] { sum += value; }, {.reads = {x}});
  engine.Wait(x);
  EXPECT_EQ(sum, 70);
}

TEST_P(EngineTest, ATaskNeitherSeesNorChangesTheContextOfAThreadThatWaits) {
  struct AnyTracer : Tracer {
    AnyTracer() : Tracer(0) {}
  };
  SharedText path = SharedText::Static("waiter");
  const Override scope(context.scope, &path);
  const Override recording(context.recording, true);
  const Override training(context.training, true);
  const Override in_handler(context.in_pressure_handler, true);
  const Override lane(context.lane, 3);
  const OpScope op("op", {});
  const AnyTracer tracer;

  std::atomic<int> runs = 0;
  const auto task = [&] {
    EXPECT_EQ(context.scope, nullptr);
    EXPECT_FALSE(context.recording || context.training || context.in_pressure_handler);
    EXPECT_EQ(context.op, nullptr);
    EXPECT_EQ(context.tracer, nullptr);
    EXPECT_EQ(std::exchange(context.lane, 5), 0);
    ++runs;
  };
  for (int i = 0; i < 2; ++i) {
    engine.Push(task, {.writes = {x}});
    PushKernel(task, {{&a, Use::kOverwrite}});
  }
  engine.WaitAll();
  EXPECT_EQ(runs, 4);
  EXPECT_EQ(context.lane, 3);
  EXPECT_EQ(context.op, &op);
}

TEST_P(EngineTest, AnExceptionKeepsItsTypeUntilAPlainWrite) {
  struct Custom {};
  engine.Push([] { throw Custom(); }, {.writes = {x}});
  engine.Push([] { ADD_FAILURE(); }, {.reads = {x}, .writes = {x, y}});
  EXPECT_THROW(engine.Wait(y), Custom);
  EXPECT_THROW(engine.Wait(x), Custom);
  EXPECT_THROW(engine.WaitAll(), Custom);
  engine.Push([] {}, {.writes = {x}});
  EXPECT_NO_THROW(engine.Wait(x));
  EXPECT_THROW(engine.Wait(y), Custom);
}

TEST_P(EngineTest, BadArgumentsAreRejectedAndLeaveNothingQueued) {
  const Var foreign = Engine(scheduler).NewVar();
  const auto never = [] { ADD_FAILURE(); };
  EXPECT_THAT([&] { engine.Push(nullptr, {}, "load"); },
              ThrowsWith<InvalidArgument>("task \"load\" (engine_test.cc:"));
  const Dependencies with_empty{.reads = {x, Var()}};
  EXPECT_THAT([&] { engine.Push(never, with_empty); },
              ThrowsWith<InvalidArgument>("reads[1] is empty"));
  const Dependencies with_foreign{.reads = {x}, .writes = {foreign}};
  EXPECT_THAT([&] { engine.Push(never, with_foreign); },
              ThrowsWith<InvalidArgument>("writes[0] belongs to another engine"));
  EXPECT_THROW(engine.Wait(Var()), InvalidArgument);
  EXPECT_THROW(engine.Wait(foreign), InvalidArgument);
  EXPECT_EQ(scheduler.pending(), 0);
  engine.Wait(x);
}

TEST_P(EngineTest, AClosureIsGoneWhenItsTaskIsDoneAndMayPushAsItGoes) {
  bool pushed_task_ran = false;
  std::shared_ptr<void> resource(
      nullptr, [&](void*) { engine.Push([&] { pushed_task_ran = true; }, {.writes = {y}}); });
  engine.Push([held = std::move(resource)] {}, {.writes = {x}});
  engine.Wait(x);
  engine.Wait(y);
  EXPECT_TRUE(pushed_task_ran);
}

TEST_P(EngineTest, AVariableOutlivesItsHandles) {
  int count = 0;
  {
    const Var brief = engine.NewVar();
    for (int i = 0; i < 100; ++i) engine.Push([&] { ++count; }, {.writes = {brief}});
  }
  engine.WaitAll();
  EXPECT_EQ(count, 100);
}

TEST_P(EngineTest, WaitAllCoversTasksThatTasksPush) {
  int depth = 0;
  const std::function<void()> descend = [&] {
    if (++depth < 500) engine.Push(descend, {.writes = {x}});
  };
  engine.Push(descend, {.writes = {x}});
  engine.WaitAll();
  EXPECT_EQ(depth, 500);
}

TEST_P(EngineTest, ATaskMayPushPastTheBound) {
  size_t count = 0;
  engine.Push(
      [&] {
        for (size_t i = 0; i < 2 * Scheduler::kMaxPending; ++i) {
          engine.Push([&] { ++count; }, {.writes = {x}});
        }
      },
      {.writes = {x}});
  engine.WaitAll();
  EXPECT_EQ(count, 2 * Scheduler::kMaxPending);
}

TEST_P(EngineTest, ATaskMayWaitForAnother) {
  int value = 0;
  engine.Push(
      [&] {
        engine.Push([&] { value = 3; }, {.writes = {y}});
        engine.Wait(y);
        value *= 2;
      },
      {.writes = {x}});
  engine.Wait(x);
  EXPECT_EQ(value, 6);
}

TEST_P(EngineTest, ATaskThatWouldWaitForItselfThrows) {
  engine.Push([&] { engine.WaitAll(); }, {.writes = {x}}, "impatient");
  EXPECT_THAT([&] { engine.Wait(x); }, ThrowsWith<Error>("inside task \"impatient\""));
  engine.Push([&] { engine.Wait(x); }, {.writes = {x}});
  EXPECT_THAT([&] { engine.Wait(x); }, ThrowsWith<Error>("on a variable that it uses"));
}

using AsynchronyTest = EngineFixture;
INSTANTIATE_TEST_SUITE_P(, AsynchronyTest, testing::Values(kPlainThreads, kParallel, kOneThread),
                         testing::PrintToStringParamName());

TEST_P(AsynchronyTest, ATaskRunsWhileThePusherDoesSomethingElse) {
  Rendezvous both(2);
  engine.Push([&] { both.ArriveAndWait(); }, {.writes = {x}});
  both.ArriveAndWait();
  engine.WaitAll();
}

TEST_P(AsynchronyTest, KernelsRunWithoutAWaiterWhileATaskBlocks) {
  for (int round = 0; round < 50; ++round) {
    Rendezvous blocked(1);
    Rendezvous computed(1);
    engine.Push(
        [&] {
          blocked.Arrive();
          computed.Wait();
        },
        {});
    blocked.Wait();
    PushKernel([&] { computed.Arrive(); }, {});
    computed.Wait();
    engine.WaitAll();
  }
}

TEST_P(AsynchronyTest, MoreTasksThanThreadsMayWaitForTheirOwnTasks) {
  std::atomic<int> sum = 0;
  const auto parent = [&] {
    const Var var = engine.NewVar();
    int value = 0;
    engine.Push([&] { value = 1; }, {.writes = {var}});
    engine.Wait(var);
    PushKernel([] {}, {{&a, Use::kUpdate}});
    Read(a);
    sum += value;
  };
  for (int i = 0; i < 8; ++i) engine.Push(parent, {});
  engine.WaitAll();
  EXPECT_EQ(sum, 8);
}

using OverlapTest = EngineFixture;
INSTANTIATE_TEST_SUITE_P(, OverlapTest, testing::Values(kPlainThreads, kParallel),
                         testing::PrintToStringParamName());

TEST_P(OverlapTest, IndependentTasksOverlap) {
  Rendezvous all(3);
  for (int i = 0; i < 3; ++i) {
    engine.Push([&] { all.ArriveAndWait(); }, {.writes = {engine.NewVar()}});
  }
  engine.WaitAll();
}

TEST_P(OverlapTest, ConsecutiveReadersOverlap) {
  Rendezvous all(3);
  engine.Push([] {}, {.writes = {x}});
  for (int i = 0; i < 3; ++i) engine.Push([&] { all.ArriveAndWait(); }, {.reads = {x}});
  engine.WaitAll();
}

TEST_P(OverlapTest, IndependentKernelsOverlap) {
  Rendezvous all(3);
  for (Variable* variable : {&a, &b, &c}) {
    PushKernel([&] { all.ArriveAndWait(); }, {{variable, Use::kUpdate}});
  }
  engine.WaitAll();
}

TEST_P(OverlapTest, TheCallsOfALoopOverlap) {
  Rendezvous all(3);
  scheduler.executor().ParallelFor(3, [&](int64_t) { all.ArriveAndWait(); });
}

TEST_P(OverlapTest, WaitIgnoresAnUnrelatedBlockedTask) {
  Rendezvous gate(1);
  bool ran = false;
  engine.Push([&] { gate.Wait(); }, {.writes = {x}});
  engine.Push([&] { ran = true; }, {.writes = {y}});
  engine.Wait(y);
  EXPECT_TRUE(ran);
  gate.Arrive();
  engine.WaitAll();
}

#ifdef ABSL_HAVE_THREAD_SANITIZER
// Two tasks write one number, but the second may not say so. Then it runs while the first is still
// under way, which they arrange by means that order nothing.
void CountTwiceAndExit(bool declared) {
  int count = 0;
  std::atomic<int> stage = 0;
  const auto await = [&](int wanted) {
    while (!declared && stage.load(std::memory_order_relaxed) < wanted) std::this_thread::yield();
  };
  const auto counter = [&](int turn) {
    return [&, turn] {
      await(turn);
      ++count;
      stage.fetch_add(1, std::memory_order_relaxed);
      await(2);
    };
  };
  {
    Scheduler scheduler(MakeParallelExecutor(2));
    Engine engine(scheduler);
    const Var var = engine.NewVar();
    engine.Push(counter(0), {.writes = {var}});
    engine.Push(counter(1), {.writes = {declared ? var : engine.NewVar()}});
  }
  std::exit(0);
}

TEST(ThreadSanitizerDeathTest, CatchesATaskThatOmitsItsDependency) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(CountTwiceAndExit(true), testing::ExitedWithCode(0), "^$");
  EXPECT_DEATH(CountTwiceAndExit(false), "ThreadSanitizer: data race");
}
#endif

}  // namespace
}  // namespace tally::internal
