#include <array>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

#include "absl/base/config.h"
#include "tally/base/error.h"
#include "tests/engine/fixture.h"

namespace tally::internal {
namespace {

using enum Use;
using SchedulerTest = EngineFixture;
INSTANTIATE_TEST_SUITE_P(, SchedulerTest, AllExecutors(), testing::PrintToStringParamName());

// Mixes the cells that it reads into those that it writes, so any wrong order changes the result.
struct MixingStep {
  static constexpr size_t kCells = 24;
  using Cells = std::array<uint64_t, kCells>;

  explicit MixingStep(std::mt19937_64& random) : salt(random()), count(1 + salt % 4) {
    for (size_t i = 0; i < count; ++i) {
      const uint64_t bits = random();
      cell[i] = bits % kCells;
      use[i] = (bits >> 32) % 2 == 0 ? kRead : static_cast<Use>((bits >> 40) % 4);
    }
  }

  void Apply(Cells& cells) const {
    uint64_t hash = salt;
    for (size_t i = 0; i < count; ++i) {
      if (Reads(use[i])) hash = (hash ^ (hash >> 29) ^ cells[cell[i]]) * 0x9E3779B97F4A7C15;
    }
    for (size_t i = 0; i < count; ++i) {
      if (Writes(use[i])) cells[cell[i]] = hash + i;
    }
    seen = hash;
  }

  uint64_t salt;
  size_t count;
  size_t cell[4] = {};
  Use use[4] = {};
  mutable uint64_t seen = 0;  // Keeps a wrong read visible after its results are overwritten.
};

class MixingTask final : public Task {
 public:
  MixingTask(const MixingStep& step, MixingStep::Cells& cells) : step_(step), cells_(cells) {}
  void Run() override { step_.Apply(cells_); }
  bool blocks() const override { return (step_.salt >> 8) % 64 == 0; }

 private:
  const MixingStep& step_;
  MixingStep::Cells& cells_;
};

// Sends a random program through every entry of the scheduler, and compares with a plain loop.
void ExpectResultOfSerialRun(Scheduler& scheduler, uint64_t seed, int length) {
  std::mt19937_64 random(seed);
  std::vector<MixingStep> steps;
  std::vector<uint64_t> expected_seen;
  MixingStep::Cells expected{};
  for (int i = 0; i < length; ++i) {
    steps.emplace_back(random).Apply(expected);
    expected_seen.push_back(std::exchange(steps.back().seen, 0));
  }

  MixingStep::Cells cells{};
  std::array<Variable, MixingStep::kCells> variables;
  for (const MixingStep& step : steps) {
    Access list[4];
    for (size_t i = 0; i < step.count; ++i) list[i] = {&variables[step.cell[i]], step.use[i]};
    const std::span<const Access> accesses(list, step.count);
    const auto work = [&] { step.Apply(cells); };
    const uint64_t entry = (step.salt >> 16) % 1000;
    if (entry == 0) {
      scheduler.Run(work, accesses);
    } else if (entry > 250 || !scheduler.TryRun(work, accesses)) {
      scheduler.Push(std::make_unique<MixingTask>(step, cells), accesses);
    }
  }
  scheduler.WaitAll();
  ASSERT_EQ(cells, expected) << "seed " << seed;
  for (int i = 0; i < length; ++i) {
    ASSERT_EQ(steps[i].seen, expected_seen[i]) << "seed " << seed << ", step " << i;
  }
}

#if defined(ABSL_HAVE_THREAD_SANITIZER) || defined(ABSL_HAVE_ADDRESS_SANITIZER)
constexpr uint64_t kSeeds = 5;  // Each takes up to fifteen times as long.
#else
constexpr uint64_t kSeeds = 100;
#endif

TEST_P(SchedulerTest, RandomProgramsEqualASerialRun) {
  for (uint64_t seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    Scheduler seeded(GetParam().make(seed));
    ExpectResultOfSerialRun(seeded, seed, 10'000);
  }
}

TEST_P(SchedulerTest, SeveralThreadsPushAndWaitAtOnce) {
  int shared_count = 0;
  {
    std::vector<std::jthread> threads(4);
    for (uint64_t seed = 0; std::jthread & thread : threads) {
      thread = std::jthread([&, seed = seed++] {
        for (int i = 0; i < 1000; ++i) PushKernel([&] { ++shared_count; }, {{&a, kUpdate}});
        ExpectResultOfSerialRun(scheduler, seed, 5000);
      });
    }
  }
  EXPECT_EQ(shared_count, 4000);
}

TEST_P(SchedulerTest, ATaskMayListThousandsOfVariablesRepeatedly) {
  std::vector<Variable> variables(20'000);
  std::vector<Access> accesses;
  for (const Use use : {kRead, kOverwrite, kRead}) {
    for (Variable& variable : variables) accesses.push_back({&variable, use});
  }
  std::vector<int> order;
  scheduler.Push(std::make_unique<FunctionTask>([&] { order.push_back(1); }), accesses);
  scheduler.Run([&] { order.push_back(2); }, accesses);
  EXPECT_TRUE(scheduler.TryRun([&] { order.push_back(3); }, accesses));
  EXPECT_THAT(order, testing::ElementsAre(1, 2, 3));
}

TEST_P(SchedulerTest, TryRunSharesWithReadersAndOvertakesNobody) {
  const auto can_run = [&](Use use) { return scheduler.TryRun([] {}, Accesses{{&a, use}}); };
  scheduler.Run(
      [&] {
        EXPECT_TRUE(can_run(kRead));
        EXPECT_FALSE(can_run(kOverwrite));
        PushKernel([] {}, {{&a, kOverwrite}});
        EXPECT_FALSE(can_run(kRead));
      },
      Accesses{{&a, kRead}});
  scheduler.WaitUntilUnused(a);
  EXPECT_TRUE(can_run(kOverwrite));
}

TEST_P(SchedulerTest, PendingTasksAreBounded) {
  size_t most = 0;
  for (size_t i = 0; i < 5 * Scheduler::kMaxPending; ++i) {
    PushKernel([] { std::this_thread::yield(); }, {{&a, kUpdate}});
    most = std::max(most, scheduler.pending());
  }
  EXPECT_LE(most, Scheduler::kMaxPending);
  scheduler.WaitAll();
  EXPECT_EQ(scheduler.pending(), 0);
}

TEST_P(SchedulerTest, ALongChainNeedsNoStack) {
  int count = 0;
  engine.Push(
      [&] {
        const auto push_chain = [&] {
          for (int i = 0; i < 200'000; ++i) PushKernel([&] { ++count; }, {{&a, kUpdate}});
        };
        scheduler.Run(push_chain, Accesses{{&a, kUpdate}});
      },
      {});
  scheduler.WaitAll();
  EXPECT_EQ(count, 200'000);
}

TEST_P(SchedulerTest, WaitAllIsNotStarvedByAnotherPusher) {
  Rendezvous started(1);
  {
    const std::jthread pusher([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        PushKernel([] { std::this_thread::yield(); }, {{&a, kUpdate}});
        started.Arrive();
      }
    });
    started.Wait();
    bool ran = false;
    PushKernel([&] { ran = true; }, {{&a, kUpdate}});
    scheduler.WaitAll();
    EXPECT_TRUE(ran);
  }
}

TEST_P(SchedulerTest, DestructionFinishesPendingWork) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    int count = 0;
    {
      Scheduler brief(GetParam().make(seed));
      Engine brief_engine(brief);
      const Var var = brief_engine.NewVar();
      for (int i = 0; i < 50; ++i) brief_engine.Push([&] { ++count; }, {.writes = {var}});
      brief.Push(std::make_unique<FunctionTask>([] { throw Error("unreported"); }), {});
    }
    EXPECT_EQ(count, 50);
  }
}

void Fail() { throw std::range_error("bad data"); }
auto Fails() { return ThrowsWith<std::range_error>("bad data"); }

TEST_P(SchedulerTest, AFailureSkipsDependantsOnly) {
  bool unrelated_ran = false;
  PushKernel(Fail, {{&a, kOverwrite}, {&c, kRead}});
  PushKernel([] { ADD_FAILURE(); }, {{&a, kRead}, {&b, kOverwrite}});
  PushKernel([&] { unrelated_ran = true; }, {{&c, kUpdate}});
  EXPECT_THAT([&] { Read(a); }, Fails());
  EXPECT_THAT([&] { Read(b); }, Fails());
  EXPECT_THAT([&] { Read(b); }, Fails());
  Read(c);
  EXPECT_TRUE(unrelated_ran);
}

TEST_P(SchedulerTest, WaitAllReportsTheFirstFailureOnce) {
  PushKernel(Fail, {{&a, kOverwrite}});
  PushKernel([] { throw Error("second"); }, {{&a, kOverwrite}});
  EXPECT_THAT([&] { Read(a); }, ThrowsWith<Error>("second"));
  EXPECT_THAT([&] { scheduler.WaitAll(); }, Fails());
  PushKernel([] {}, {{&a, kRead}, {&b, kOverwrite}});
  EXPECT_NO_THROW(scheduler.WaitAll());
}

TEST_P(SchedulerTest, OnlyAnOverwriteClearsAFailure) {
  PushKernel(Fail, {{&a, kOverwrite}});
  PushKernel([] { ADD_FAILURE(); }, {{&a, kUpdate}});
  PushKernel([] { ADD_FAILURE(); }, {{&a, kGuardedUpdate}});
  PushKernel([] { ADD_FAILURE(); }, {{&a, kOverwrite}, {&a, kRead}});
  EXPECT_THAT([&] { Read(a); }, Fails());
  PushKernel([] {}, {{&a, kOverwrite}, {&a, kOverwrite}});
  EXPECT_NO_THROW(Read(a));
}

TEST_P(SchedulerTest, AGuardedUpdateStaysReadable) {
  PushKernel(Fail, {{&a, kOverwrite}, {&b, kGuardedUpdate}});
  PushKernel([] { ADD_FAILURE(); },
             {{&a, kRead}, {&b, kRead}, {&b, kGuardedUpdate}, {&c, kUpdate}});
  EXPECT_NO_THROW(Read(b));
  EXPECT_THAT([&] { Read(c); }, Fails());
}

TEST_P(SchedulerTest, TryRunFailsAsAPushedTaskDoes) {
  EXPECT_TRUE(scheduler.TryRun([] { Fail(); }, Accesses{{&a, kOverwrite}}));
  EXPECT_TRUE(scheduler.TryRun([] { ADD_FAILURE(); },
                               Accesses{{&a, kRead}, {&b, kOverwrite}, {&c, kGuardedUpdate}}));
  EXPECT_THAT([&] { Read(b); }, Fails());
  EXPECT_NO_THROW(Read(c));
  EXPECT_THAT([&] { scheduler.WaitAll(); }, Fails());
  EXPECT_TRUE(scheduler.TryRun([] {}, Accesses{{&b, kOverwrite}}));
  EXPECT_NO_THROW(Read(b));
}

// Passes the failure of `from` to `to`, clears that of `cleared`, and then throws.
class TrackingTask final : public Task {
 public:
  TrackingTask(Variable& from, Variable& to, Variable& cleared)
      : from_(from), to_(to), cleared_(cleared) {}
  bool tracks_failures() const override { return true; }
  void Run() override {
    to_.Record(kOverwrite, from_.failure());
    cleared_.Record(kOverwrite, nullptr);
    throw Error("only reported");
  }

 private:
  Variable& from_;
  Variable& to_;
  Variable& cleared_;
};

TEST_P(SchedulerTest, ATaskThatTracksFailuresRunsAndDecidesForEachVariable) {
  for (const bool pushed : {true, false}) {
    PushKernel(Fail, {{&a, kOverwrite}, {&c, kOverwrite}});
    PushKernel([] {}, {{&b, kOverwrite}});
    EXPECT_THAT([&] { scheduler.WaitAll(); }, Fails());
    auto task = std::make_unique<TrackingTask>(a, b, c);
    const Accesses accesses{{&a, kRead}, {&b, kOverwrite}, {&c, kOverwrite}};
    if (pushed) {
      scheduler.Push(std::move(task), accesses);
    } else {
      EXPECT_TRUE(scheduler.TryRun([&] { task->Run(); }, accesses, /*tracks_failures=*/true));
    }
    EXPECT_THAT([&] { Read(b); }, Fails());
    EXPECT_NO_THROW(Read(c));
    EXPECT_THAT([&] { scheduler.WaitAll(); }, ThrowsWith<Error>("only reported"));
  }
}

TEST_P(SchedulerTest, RunFailsToItsCallerAlone) {
  EXPECT_THAT([&] { scheduler.Run([] { Fail(); }, Accesses{{&a, kUpdate}}); }, Fails());
  EXPECT_NO_THROW(Read(a));
  EXPECT_NO_THROW(scheduler.WaitAll());
}

}  // namespace
}  // namespace tally::internal
