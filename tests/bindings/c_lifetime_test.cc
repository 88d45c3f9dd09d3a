// Handles, scopes, threads and memory pressure in the C API.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "tests/bindings/c_api_fixture.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

bool IsOpen(TallyArray array) {
  TallyArrayInfo info;
  return TallyArrayDescribe(array, &info) == kTallyOk;
}

TEST_F(CApi, AnObjectLivesUntilItsLastHandleIsReleased) {
  const TallyArray x = Array({1, 2});
  const TallyArray again = Make(TallyRetain, x);
  EXPECT_OK(TallyRelease(x));
  EXPECT_EQ(TallyRelease(x), kTallyInvalidHandle);  // It cannot use up the other reference.
  EXPECT_EQ(Stats().live_bytes, 64);
  EXPECT_OK(TallyRelease(again));
  EXPECT_EQ(Stats().live_bytes, 0);

  const TallyArray survivor = Array({3});
  EXPECT_OK(TallyRelease(runtime_));
  EXPECT_EQ(Read(Make(TallyBinaryWithNumber, kTallyAdd, survivor, 1)), Floats{4});
}

TEST_F(CApi, AScopeReleasesWhatWasNotMovedOut) {
  const TallyArray before = Array({0});
  EXPECT_OK(TallyScopeEnter());
  EXPECT_OK(TallyScopeEnter());
  const std::array made = {Array({1}), Array({2}), Array({3}), Array({4})};
  EXPECT_OK(TallyRelease(made[0]));
  EXPECT_OK(TallyScopeMoveOut(made[2]));
  EXPECT_OK(TallyScopeMoveOut(made[3]));
  EXPECT_FAILS(TallyScopeMoveOut(made[3]), kTallyInvalidArgument, "innermost scope");
  EXPECT_FAILS(TallyScopeMoveOut(before), kTallyInvalidArgument, "innermost scope");
  EXPECT_OK(TallyScopeExit());
  EXPECT_FALSE(IsOpen(made[1]));
  EXPECT_TRUE(IsOpen(made[2]));
  EXPECT_OK(TallyScopeMoveOut(made[3]));
  EXPECT_OK(TallyScopeExit());
  EXPECT_FALSE(IsOpen(made[2]));
  EXPECT_EQ(Read(made[3]), Floats{4});
  EXPECT_EQ(Stats().live_bytes, 2 * 64);
}

TEST_F(CApi, ScopesBelongToTheirThreadAndEndWithIt) {
  TallyArray unscoped = 0;
  TallyArray abandoned = 0;
  EXPECT_OK(TallyScopeEnter());
  std::thread([&] {
    EXPECT_OK(TallyScopeEnter());
    unscoped = Array({1});
    EXPECT_OK(TallyScopeMoveOut(unscoped));
    abandoned = Array({2});
  }).join();
  EXPECT_FALSE(IsOpen(abandoned));
  EXPECT_OK(TallyScopeExit());
  EXPECT_OK(TallyRelease(unscoped));
}

TEST_F(CApi, ReleaseMayRaceWithUseAndWithTheEndOfAScope) {
  std::atomic<TallyArray> shared = 0;
  std::jthread collector([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (const TallyArray array = shared.exchange(0)) TallyRelease(array);
      std::this_thread::yield();
    }
  });
  for (int i = 0; i < 500; ++i) {
    EXPECT_OK(TallyScopeEnter());
    const TallyArray x = Array({1, 2});
    shared = x;
    const TallyStatus status = TallyBinary(kTallyAdd, x, x, &result_);
    if (status != kTallyInvalidHandle) {
      EXPECT_EQ(Read(result_), (Floats{2, 4}));
    }
    EXPECT_OK(TallyScopeExit());
  }
  collector = {};
  EXPECT_EQ(Stats().live_bytes, 0);
}

TEST_F(CApi, ACallKeepsItsOperandsThroughPressureThatAnotherThreadRelieves) {
  std::vector<TallyArray> held;
  StartUnderPressure([&](size_t bytes, int attempt) {
    EXPECT_EQ(bytes, kBudgetFloats / 2 * sizeof(float));
    std::thread([&] { EXPECT_OK(TallyRelease(held.at(attempt))); }).join();
    return true;
  });
  const Floats threes(kBudgetFloats / 2, 3);
  held = {Array(threes), Array(threes)};
  // Releasing the operand frees nothing, so there is a second attempt.
  EXPECT_EQ(Read(Make(TallyBinaryWithNumber, kTallyMultiply, held[0], 2)),
            Floats(threes.size(), 6));
  EXPECT_FALSE(IsOpen(held[1]));
  EXPECT_EQ(Stats().live_bytes, threes.size() * sizeof(float));
}

TEST_F(CApi, ThreadsTakeTurnsWithANetAndItsGradients) {
  StartUnderPressure(nullptr);
  const TallyNet net = Mlp();
  const TallyOptimizer sgd = Make(TallySgdCreate, net, 0.1, 0.9);
  const TallyArray x = Array({1}, {1, 1});
  TallyArray theirs = 0;
  // The first call creates the weights.
  EXPECT_OK(Overlap([&] { return TallyNetForward(net, x, &result_); },
                    [&] { return TallyNetForward(net, x, &theirs); }));
  EXPECT_EQ(Read(theirs), Read(result_));
  EXPECT_OK(TallyRelease(theirs));

  TallySetRecording(true);
  TallyArray loss = 0;
  EXPECT_OK(
      Overlap([&] { return TallyNetForward(net, x, &loss); }, [&] { return TallyAttachGrad(x); }));
  const auto backward = [&] { return TallyBackward(loss); };
  EXPECT_EQ(Overlap(backward, backward),
            kTallyInvalidArgument);  // The first has released the tape.
  const auto step = [&] { return TallyOptimizerStep(sgd); };
  EXPECT_EQ(Overlap(step, step), kTallyInvalidArgument);
}

TEST_F(CApi, OutOfMemoryFollowsWhenTheCallbackGivesUp) {
  std::vector<int> attempts;
  StartUnderPressure([&](size_t /*bytes*/, int attempt) {
    attempts.push_back(attempt);
    EXPECT_FAILS(TallyScopeExit(), kTallyInvalidArgument, "only TallyRelease");
    return attempt < 2;
  });
  const TallyArray all = Array(Floats(kBudgetFloats, 1), {}, "hog");
  EXPECT_THAT(attempts, ElementsAre());
  EXPECT_FAILS(TallyUnary(kTallyRelu, all, &result_), kTallyOutOfMemory, "hog");
  EXPECT_THAT(attempts, ElementsAre(0, 1, 2));
  EXPECT_EQ(Read(all), Floats(kBudgetFloats, 1));
}

}  // namespace
}  // namespace tally
