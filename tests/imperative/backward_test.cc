#include <pthread.h>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::Contains;
using BackwardTest = RuntimeTest;

TEST_F(BackwardTest, OverwritesByDefaultAndCanAccumulate) {
  const NDArray x = Leaf({1, 2});
  const NDArray gradient = x.grad();
  const Record record;
  Sum(x * x).Backward();
  Sum(x * x).Backward();
  EXPECT_EQ(Values(gradient), (Floats{2, 4}));
  Sum(x * 10).Backward({.accumulate = true});
  EXPECT_EQ(Values(gradient), (Floats{12, 14}));
}

TEST_F(BackwardTest, AccumulatedGradientsEqualTheSumOfSeparateOnesForAnyFanIn) {
  for (int fan_in = 1; fan_in <= 6; ++fan_in) {
    const NDArray x = Leaf({1});
    const Record record;
    for (int pass = 0; pass < 3; ++pass) {
      const NDArray shared = x * 2;
      NDArray total = shared + x;
      for (int i = 1; i < fan_in; ++i) total = total + (shared + x);
      total.Backward({.accumulate = true});
    }
    EXPECT_EQ(x.grad().Item<float>(), 9.0F * static_cast<float>(fan_in));
  }
}

TEST_F(BackwardTest, SlicesAddToASharedGradientWithoutChangingIt) {
  const NDArray x = Leaf({1, 2, 3});
  const NDArray head = Vector({1, 10, 100});
  const auto forward = [](const NDArray& input) {
    const NDArray y = input * 2;
    const NDArray parts = Slice(y, 0, 0, 1) + Slice(y, 0, 0, 1) + Slice(input, 0, 2, 3);
    return y + parts;
  };
  const Record record;
  forward(x).Backward(head);
  EXPECT_EQ(Values(x.grad()), (Floats{446, 20, 311}));
  Capture(forward)(x).Backward(head);
  EXPECT_EQ(Values(x.grad()), (Floats{446, 20, 311}));
  forward(x).Backward(head, {.accumulate = true});
  EXPECT_EQ(Values(x.grad()), (Floats{892, 40, 622}));
  EXPECT_EQ(Values(head), (Floats{1, 10, 100}));
}

TEST_F(BackwardTest, SlicesOfASequenceShareOneGradient) {
  constexpr int kSteps = 100;
  NDArray x = Ones(cpu_, {kSteps, 256});
  x.AttachGrad();
  x.grad();
  const Record record;
  NDArray total = Zeros(cpu_, {1, 256});
  for (int t = 0; t < kSteps; ++t) total = total + Slice(x, 0, t, t + 1);
  cpu_.ResetPeak();
  const size_t before = cpu_.memory().live_bytes;
  total.Backward();
  EXPECT_LT(cpu_.memory().peak_bytes - before, before / 10);
  EXPECT_THAT(Values(x.grad()), ::testing::Each(1));
}

TEST_F(BackwardTest, EachOfManyCapturedOutputsReachesOnlyItsOwnLeaves) {
  std::vector<NDArray> leaves;
  while (leaves.size() < 70) leaves.push_back(Leaf({1}));
  const auto running_sums = Capture([&] {
    std::vector sums = {leaves[0] * 1};
    while (sums.size() < leaves.size()) sums.push_back(sums.back() + leaves[sums.size()]);
    return sums;
  });
  const Record record;
  (running_sums()[69] * 5).Backward();
  running_sums()[65].Backward();
  for (int i = 0; i < 70; ++i) EXPECT_EQ(leaves[i].grad().Item<float>(), i <= 65 ? 1 : 5) << i;
}

TEST_F(BackwardTest, TakesAHeadGradientAndLeavesItUnchanged) {
  const NDArray x = Leaf({1, 2});
  const NDArray head = Vector({1, 10});
  const Record record;
  (x * 3).Backward(head);
  EXPECT_EQ(Values(x.grad()), (Floats{3, 30}));
  EXPECT_EQ(Values(head), (Floats{1, 10}));
  EXPECT_THROW_WITH((x * 3).Backward(Vector({1})), InvalidArgument, "head gradient is float32 [1]");
}

TEST_F(BackwardTest, TheHeadGradientMayBeAGradientThatIsOverwritten) {
  const NDArray x = Leaf({3});
  x.grad() += 1;
  const Record record;
  (x * x).Backward(x.grad());
  EXPECT_EQ(x.grad().Item<float>(), 6);
}

TEST_F(BackwardTest, ViewsThatAreGoneDoNotHinderAnAssignment) {
  const NDArray x = Leaf({1, 2});
  const Record record;
  NDArray y = Reshape(x * 2, {1, 2});
  EXPECT_EQ((y + Zeros(cpu_, {3, 2})).shape(), (Shape{3, 2}));
  y += x;
  y.Backward();
  EXPECT_EQ(Values(x.grad()), (Floats{3, 3}));
}

TEST_F(BackwardTest, ThrowsUnlessRecorded) {
  const NDArray x = Leaf({1});
  EXPECT_THROW_WITH((x * 2).Backward(), InvalidArgument, "was not recorded");
  EXPECT_THROW_WITH(Vector({1}).grad(), InvalidArgument, "AttachGrad");
  EXPECT_THROW_WITH(Full(cpu_, {}, 1, DType::kInt32).AttachGrad(), InvalidArgument, "int32");
  const Record record;
  EXPECT_THROW((x.Detach() * 2).Backward(), InvalidArgument);
  const PauseRecording pause;
  EXPECT_THROW((x * 2).Backward(), InvalidArgument);
}

TEST_F(BackwardTest, ReleasesTheGraphUnlessAskedToRetainIt) {
  const NDArray x = Leaf({3});
  const Record record;
  const NDArray y = Multiply(x, x, "square");
  y.Backward({.retain_graph = true});
  y.Backward({.accumulate = true});
  EXPECT_EQ(x.grad().Item<float>(), 12);
  EXPECT_THROW_WITH(y.Backward(), InvalidArgument, "has released square");
}

TEST_F(BackwardTest, KeepsTheNamesThatUsersGive) {
  const NDArray x = Leaf({1, 2}, "x");
  NDArray y;
  {
    const ProfilerScope scope("model");
    const Record record;
    y = Tanh(Tanh(x), "squash");
  }
  y.Backward();
  EXPECT_EQ(y.name(), "squash");
  EXPECT_THAT(Owners(AtPeak()), Contains("model:squash/activation"));
  EXPECT_THAT(Owners(AtPeak()), Contains("x/gradient"));
  EXPECT_THAT(Owners(AtPeak()), Contains(::testing::StartsWith("model:squash_")));
}

TEST_F(BackwardTest, AnyInPlaceChangeToASavedArrayThrowsAndNamesTheNode) {
  const std::vector<std::function<void(NDArray&)>> changes = {
      [](NDArray& a) { a += 1; },
      [](NDArray& a) { a *= a.Clone(); },
      [](NDArray& a) { a.CopyFrom(a.Clone()); },
      [](NDArray& a) { a.Detach() /= 2; },
      [](NDArray& a) { Slice(a, 0, 0, 1) -= 1; },
      [](NDArray& a) { SetRows(a, RandomInt(a.device(), {2}, 0, 2), a.Clone()); },
      [](NDArray& a) { Capture([](NDArray argument) { argument += 1; })(a); },
      [](NDArray& a) { Capture([&] { a += 1; })(); },
  };
  for (const auto& change : changes) {
    const NDArray x = Leaf({1, 2});
    NDArray factor = Vector({3, 4});
    NDArray y;
    {
      const Record record;
      y = Sum(Multiply(x, factor, "scaled"));
    }
    change(factor);
    EXPECT_THROW_WITH(y.Backward(), InvalidArgument, "scaled (multiply)");
    EXPECT_EQ(Values(x.grad()), (Floats{0, 0}));
  }
}

TEST_F(BackwardTest, AssigningWhileRecordingIsDifferentiated) {
  const NDArray x = Leaf({2, 3});
  const Record record;
  NDArray y = Zeros(cpu_, {2});
  y += x;
  y *= x;
  y *= y;
  y -= 1;
  NDArray copy = Zeros(cpu_, {2, 2});
  copy.CopyFrom(y);
  Sum(copy).Backward();
  EXPECT_EQ(Values(y), (Floats{15, 80}));
  EXPECT_EQ(Values(x.grad()), (Floats{64, 216}));
}

TEST_F(BackwardTest, OverwritingWithAConstantEndsTheHistory) {
  const NDArray x = Leaf({2});
  const Record record;
  NDArray y = x * 5;
  y.CopyFrom(Vector({7}));
  (y * x).Backward();
  EXPECT_EQ(x.grad().Item<float>(), 7);
}

TEST_F(BackwardTest, AnAssignmentThatTheTapeCannotFollowThrowsAtOnce) {
  NDArray x = Leaf({2, 3});
  const NDArray base = Zeros(cpu_, {2, 2});
  const Record record;
  EXPECT_THROW_WITH(x += 1, InvalidArgument, "PauseRecording");
  EXPECT_THROW_WITH(Slice(base, 0, 0, 1).CopyFrom(x), InvalidArgument, "is a view");
  EXPECT_EQ(Values(base), Floats(4, 0));
}

TEST_F(BackwardTest, AnUnrecordedChangeToARecordedArrayIsNotSilentlyIgnored) {
  const NDArray x = Leaf({2});
  const Record record;
  const NDArray y = x + 1;
  y.Detach() *= 3;
  EXPECT_THROW_WITH(y * 2, InvalidArgument, "changed in place outside recording");
  EXPECT_THROW_WITH(y.Backward(), InvalidArgument, "changed in place outside recording");
}

TEST_F(BackwardTest, DroppingTheLastHandleFreesAGraphThatNeverRanBackward) {
  const NDArray x = Leaf({1, 2, 3});
  const size_t before = cpu_.memory().live_bytes;
  const Record record;
  NDArray y = Sigmoid(Tanh(x) * x);
  EXPECT_GT(cpu_.memory().live_bytes, before + 64);
  y = {};
  EXPECT_EQ(cpu_.memory().live_bytes, before);
}

void RunOnAStackOf8MiB(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{8} << 20);
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread = {};
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_F(BackwardTest, AMillionNodesRunBackwardAndAreDestroyedOnAnOrdinaryStack) {
  RunOnAStackOf8MiB([this] {
    const NDArray x = Leaf({0});
    const Record record;
    NDArray y = x;
    for (int i = 0; i < 1'000'000; ++i) y = std::move(y) + 1;
    y.Backward({.retain_graph = true});  // So that the whole chain is left to destroy.
    EXPECT_EQ(y.Item<float>(), 1e6);
    EXPECT_EQ(x.grad().Item<float>(), 1);
  });
}

}  // namespace
}  // namespace tally::testing
