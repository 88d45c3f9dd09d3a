#include <deque>
#include <random>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::AllOf;
using ::testing::Field;
using ::testing::IsEmpty;
using ::testing::StartsWith;

class LeakTest : public RuntimeTest {
 protected:
  template <typename Body>
  std::vector<Leak> LeaksOf(int steps, Body body) {
    LeakDetector detector(cpu_);
    for (int step = 0; step < steps; ++step) {
      body(step);
      detector.Step();
    }
    return detector.Leaks();
  }

  NDArray Train(int64_t batch = 8) {
    return TrainStep(net_, adam_, RandomNormal(cpu_, {batch, 4}), RandomInt(cpu_, {batch}, 0, 3));
  }

  nn::Sequential net_ = SmallMlp(cpu_);
  nn::Adam adam_{net_.Parameters()};
};

TEST_F(LeakTest, WarmUpAndSteadyLoopsGiveNoReport) {
  for (const int steps : {1, 4, 5, 10, 33, 200}) {
    SCOPED_TRACE(steps);
    NDArray last;
    EXPECT_THAT(LeaksOf(steps, [&](int step) { last = Train(1 + step); }), IsEmpty());
    NDArray total = Zeros(cpu_, {});
    EXPECT_THAT(LeaksOf(steps, [&](int) { total += Train(); }), IsEmpty());
  }
}

TEST_F(LeakTest, BoundedHistoriesGiveNoReport) {
  std::deque<NDArray> recent;
  const auto keep_the_last_60 = [&](int) {
    recent.push_back(Train());
    if (recent.size() > 60) recent.pop_front();
  };
  EXPECT_THAT(LeaksOf(100, keep_the_last_60), IsEmpty());
  for (const int period : {3, 9, 17}) {
    std::vector<NDArray> epoch;
    const auto clear_each_epoch = [&](int step) {
      if (step % period == 0) epoch.clear();
      epoch.push_back(Train());
    };
    EXPECT_THAT(LeaksOf(130, clear_each_epoch), IsEmpty()) << period;
  }
}

TEST_F(LeakTest, FindsAKeptArrayWithItsLineAndRate) {
  for (const int steps : {4, 20, 1000}) {
    std::vector<NDArray> kept;
    const ProfilerScope scope("eval");
    const std::string source = "leak_test.cc:" + std::to_string(__LINE__ + 1);
    const auto leak = [&](int) { kept.push_back(Zeros(cpu_, {1024}, "scores")); };
    const std::vector<Leak> leaks = LeaksOf(steps, leak);
    ASSERT_EQ(leaks.size(), 1);
    EXPECT_EQ(leaks[0].scope, "eval");
    EXPECT_EQ(leaks[0].name, "scores");
    EXPECT_EQ(leaks[0].source, source);
    EXPECT_EQ(leaks[0].held_by, "a handle");
    EXPECT_THAT(leaks[0].bytes_per_step, AllOf(::testing::Gt(4096), ::testing::Lt(4096 + 512)));
  }
}

TEST_F(LeakTest, AHistoryOfScalarLossesCountsItsHandlesAndNodes) {
  std::vector<NDArray> losses;
  const std::vector<Leak> leaks = LeaksOf(20, [&](int) { losses.push_back(Train()); });
  ASSERT_EQ(leaks.size(), 1);
  EXPECT_EQ(leaks[0].name, "cross_entropy");
  EXPECT_EQ(leaks[0].held_by, "a handle");
  EXPECT_GT(leaks[0].bytes_per_step, 64 + 400);
}

TEST_F(LeakTest, NamesTheAccumulatorWhoseGraphHoldsTheActivations) {
  for (const bool hybridized : {false, true}) {
    if (hybridized) net_.Hybridize();
    NDArray total = Zeros(cpu_, {}, "total");
    const NDArray x = Zeros(cpu_, {256, 4});
    const std::vector<Leak> leaks = LeaksOf(20, [&](int) {
      const Record record;
      total += Sum(net_(x));
    });
    ASSERT_THAT(leaks, ::testing::Not(IsEmpty()));
    EXPECT_THAT(leaks[0].scope, StartsWith("mlp"));
    EXPECT_THAT(leaks, ::testing::Each(Field(&Leak::name, ::testing::Ne("weight"))));
    EXPECT_GT(leaks[0].bytes_per_step, 256 * 16 * sizeof(float));
    EXPECT_THAT(leaks,
                ::testing::Each(Field(&Leak::held_by, StartsWith("the recorded graph of total"))));
  }
}

TEST_F(LeakTest, FindsAChainOfNodesThatHoldsNoArray) {
  NDArray total = Zeros(cpu_, {}, "total");
  const std::vector<Leak> leaks = LeaksOf(20, [&](int) {
    const Record record;
    total += Train();
  });
  EXPECT_THAT(leaks, ::testing::Contains(
                         AllOf(Field(&Leak::name, "add"),
                               Field(&Leak::held_by, StartsWith("the recorded graph of total")))));
}

TEST_F(LeakTest, AFullBufferOfChangingSizesIsNoLeak) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    std::vector<NDArray> slots(30);
    const auto replace_one = [&](int step) {
      slots[step < 30 ? step : random() % 30] =
          Zeros(cpu_, {static_cast<int64_t>(10 + random() % 500)});
    };
    EXPECT_THAT(LeaksOf(100, replace_one), IsEmpty()) << "seed " << seed;
  }
}

TEST_F(LeakTest, FindsOneArrayThatKeepsGrowing) {
  NDArray log;
  const auto append = [&](int step) { log = Zeros(cpu_, {step + 1, 1024}, "log"); };
  EXPECT_THAT(LeaksOf(200, append), ::testing::ElementsAre(Field(&Leak::name, "log")));
}

TEST_F(LeakTest, AKeptViewIsBlamedNotItsBase) {
  const NDArray data = Zeros(cpu_, {64}, "data");
  std::vector<NDArray> views;
  const auto keep = [&](int step) { views.push_back(Slice(data, 0, 0, step, "head")); };
  EXPECT_THAT(LeaksOf(20, keep), ::testing::ElementsAre(Field(&Leak::name, "head")));
}

TEST(LeakDetector, FollowsAGraphAcrossDevicesAndIntoGradients) {
  Runtime dry({.dry_run = true});
  NDArray total = Zeros(dry.cpu(), {}, "total");
  LeakDetector detector(dry.gpu());
  for (int step = 0; step < 20; ++step) {
    NDArray x = Zeros(dry.gpu(), {1024}, "x");
    x.AttachGrad();
    x.grad();
    const Record record;
    total += Sum(Tanh(x)).To(dry.cpu());
    detector.Step();
  }
  const std::vector<Leak> leaks = detector.Leaks();
  EXPECT_THAT(leaks,
              ::testing::IsSupersetOf({Field(&Leak::name, "x"), Field(&Leak::name, "tanh")}));
  EXPECT_THAT(leaks,
              ::testing::Each(Field(&Leak::held_by, StartsWith("the recorded graph of total"))));
}

TEST_F(LeakTest, BlamesAGraphCacheUntilItIsFull) {
  const NDArray x = Zeros(cpu_, {4});
  const auto leaks = [&](size_t max_graphs) {
    const auto shift = Capture([&](const NDArray& in) { return in + Vector({1, 2, 3, 4}); },
                               {.max_graphs = max_graphs});
    return LeaksOf(16, [&](int step) { shift.Bucket(std::to_string(step))(x); });
  };
  const auto in_cache = Field(&Leak::held_by, "a graph cache");
  EXPECT_THAT(leaks(64),
              ::testing::ElementsAre(AllOf(Field(&Leak::name, "graph"), in_cache),
                                     AllOf(Field(&Leak::name, "from_vector"), in_cache)));
  EXPECT_THAT(leaks(4), IsEmpty());
}

}  // namespace
}  // namespace tally::testing
