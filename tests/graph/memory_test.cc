// The arena, the profile and the cache.

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

class CapturedMemoryTest : public RuntimeTest {
 protected:
  template <typename Step>
  void Train(const Step& step, int64_t batch) {
    step(Ones(cpu_, {batch, 32}), RandomInt(cpu_, {batch}, 0, 3));
  }

  nn::Sequential net_ = SmallMlp(cpu_, 64);
  nn::Adam adam_{net_.Parameters()};
  std::function<NDArray(const NDArray&, const NDArray&)> eager_ =
      [this](const NDArray& x, const NDArray& y) { return TrainStep(net_, adam_, x, y); };
};

TEST_F(CapturedMemoryTest, TheProfileLooksInsideTheArena) {
  Train(Capture(eager_), 100);
  EXPECT_EQ(ActualBytes(AtPeak()), cpu_.memory().peak_bytes);
  EXPECT_THAT(Owners(AtPeak()), ::testing::IsSupersetOf({"mlp:dense0:weight/optimizer state",
                                                         "mlp:dense0:tanh/activation",
                                                         "mlp:dense1:dense_backward/activation "
                                                         "gradient"}));
}

TEST_F(CapturedMemoryTest, ARecordedForwardHoldsItsArenaUntilBackward) {
  net_.Hybridize();
  const NDArray x = Ones(cpu_, {100, 32});
  const Record record;
  const NDArray y = net_(x);
  const auto hidden = ::testing::Contains("mlp:dense0:tanh/activation");
  EXPECT_THAT(Owners(Live()), hidden);
  EXPECT_EQ(ActualBytes(Live()), cpu_.memory().live_bytes);
  y.Backward();
  EXPECT_THAT(Owners(Live()), ::testing::Not(hidden));
  EXPECT_EQ(ActualBytes(AtPeak()), cpu_.memory().peak_bytes);
}

TEST_F(CapturedMemoryTest, PeaksNoHigherThanEager) {
  Train(eager_, 1);
  for (const int64_t batch : {16, 100, 256, 1000}) {
    cpu_.ResetPeak();
    Train(eager_, batch);
    const size_t eager_peak = cpu_.memory().peak_bytes;
    cpu_.ResetPeak();
    Train(Capture(eager_), batch);
    EXPECT_LE(cpu_.memory().peak_bytes, eager_peak) << batch;
  }
}

TEST_F(CapturedMemoryTest, BucketsNeedNoMoreThanTheLargest) {
  Train(Capture(eager_), 256);
  const size_t largest = cpu_.memory().peak_bytes;
  const auto step = Capture(eager_);
  const auto epoch = [&] {
    for (const int64_t batch : {64, 128, 256, 200}) Train(step, batch);
  };
  epoch();
  epoch();
  const uint64_t warm = cpu_.memory().system_allocations;
  epoch();
  EXPECT_EQ(cpu_.memory().peak_bytes, largest);
  EXPECT_EQ(cpu_.memory().system_allocations, warm);
}

TEST_F(CapturedMemoryTest, FreshKeysStayFlatAndWarnOnce) {
  const auto step = Capture(eager_, {.max_graphs = 4});
  ::testing::internal::CaptureStderr();
  MemoryStats early{};
  for (int i = 0; i < 100; ++i) {
    Train(step.Bucket(std::to_string(i)), 16);
    if (i == 1) early = cpu_.memory();
  }
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::MatchesRegex("[^\n]*memory_test.cc[^\n]*keeps missing[^\n]*\n"));
  EXPECT_EQ(step.stats(), (CaptureStats{.entries = 4, .hits = 0, .misses = 100}));
  EXPECT_EQ(cpu_.memory().live_bytes, early.live_bytes);
  EXPECT_EQ(cpu_.memory().peak_reserved_bytes, early.peak_reserved_bytes);
}

TEST_F(CapturedMemoryTest, TheCacheDropsTheLeastRecentlyUsed) {
  const auto copy = Capture([](const NDArray& x) { return x.Clone(); }, {.max_graphs = 2});
  const NDArray floats = Ones(cpu_, {2});
  for (const NDArray& x : {floats, Ones(cpu_, {3}), floats, RandomInt(cpu_, {2}, 0, 9), floats}) {
    EXPECT_EQ(Values(copy(x)), Values(x));
  }
  EXPECT_EQ(copy.stats(), (CaptureStats{.entries = 2, .hits = 2, .misses = 3}));
  EXPECT_THROW_WITH(Capture([] {}, {.max_graphs = 0}), InvalidArgument, "at least 1");
}

}  // namespace
}  // namespace tally::testing
