// A captured function may read and change host state, and a replay still does what eager code
// would.

#include <atomic>
#include <functional>
#include <optional>
#include <sstream>

#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using ::testing::Each;
using ::testing::Ge;
using GuardTest = RuntimeTest;
using InsideATraceTest = RuntimeTest;

nn::Dense Scale(const Device& device, double weight) {
  nn::Dense layer(1, {.bias = false, .weight_initializer = nn::Constant(weight)});
  layer.Initialize(device);
  return layer;
}

TEST_F(GuardTest, AnOutsideArrayThatGainsAGradientGetsIt) {
  NDArray factor = Vector({2, 3});
  const auto dot = Capture([&](const NDArray& x) { return Sum(x * factor); });
  const NDArray x = Leaf({5, 7});
  const Record record;
  dot(x).Backward();
  factor.AttachGrad();
  dot(x).Backward();
  EXPECT_EQ(Values(factor.grad()), Floats({5, 7}));
}

TEST_F(GuardTest, AnOutsideArrayThatGainsAHistoryIsRefused) {
  NDArray offset = Vector({1});
  const auto shift = Capture([&](const NDArray& x) { return x + offset; });
  const Record record;
  shift(Vector({1}));
  offset += Leaf({1});
  EXPECT_THROW_WITH(shift(Vector({1})), InvalidArgument, "recorded outside");
}

TEST_F(GuardTest, ALayerAddedAtAnyDepthIsSeen) {
  nn::Sequential net;
  auto& inner = net.Add(nn::Sequential()).Add(nn::Sequential());
  inner.Add(nn::Dense(32));
  net.Initialize(cpu_);
  const auto captured = Capture([&](const NDArray& x) { return net(x); });
  net.Hybridize();
  const NDArray x = RandomNormal(cpu_, {2, 4});
  captured(x);
  net(x);
  inner.Add(nn::Activation(nn::Act::kRelu));
  EXPECT_THROW_WITH(captured(x), InvalidArgument, "before Initialize");
  inner.Initialize(cpu_);
  EXPECT_THAT(Values(captured(x)), Each(Ge(0)));
  EXPECT_THAT(Values(net(x)), Each(Ge(0)));
  EXPECT_EQ(captured.stats().entries, 1);
}

TEST_F(GuardTest, FreezingRetracesOnlyTheGraphsThatUseTheBlock) {
  nn::Sequential first = SmallMlp(cpu_);
  nn::Sequential second = SmallMlp(cpu_);
  first.Hybridize();
  second.Hybridize();
  const NDArray x = Ones(cpu_, {2, 4});
  const Record record;
  for (int i = 0; i < 4; ++i) {
    i % 2 == 0 ? first.Unfreeze() : first.Freeze();
    first(x);
    second(x);
  }
  EXPECT_EQ(first.capture_stats().misses, 2);
  EXPECT_EQ(second.capture_stats().misses, 1);
}

TEST_F(GuardTest, ABlockOrOptimizerThatIsReplacedIsNotUsedAgain) {
  std::optional<nn::Dense> head = Scale(cpu_, 1);
  const NDArray x = Ones(cpu_, {1, 1});
  (*head)(x);
  std::optional<nn::Sgd> sgd(std::in_place, head->Parameters(), nn::SgdOptions{.learning_rate = 1});
  const auto step = Capture([&] {
    const Record record;
    Sum((*head)(x)).Backward();
    sgd->Step();
  });
  step();
  sgd.emplace(head->Parameters(), nn::SgdOptions{.learning_rate = 4});
  step();
  EXPECT_EQ(Weights(*head), Floats({-4}));
  head.emplace(Scale(cpu_, 10));
  EXPECT_THROW_WITH(step(), InvalidArgument, "no Backward has reached");
}

TEST_F(GuardTest, ZeroGradCoversTheParametersThatItsFirstCallMade) {
  nn::Dense layer = Scale(cpu_, 1);
  nn::Sgd sgd(layer.Parameters());
  const auto gradient = Capture([&](const NDArray& x) {
    sgd.ZeroGrad();
    const Record record;
    Sum(layer(x)).Backward({.accumulate = true});
  });
  for (int i = 0; i < 3; ++i) gradient(Ones(cpu_, {1, 1}));
  EXPECT_EQ(Values(layer.weight().grad()), Floats({1}));
  EXPECT_EQ(gradient.stats(), (CaptureStats{.entries = 1, .hits = 1, .misses = 2}));
}

TEST_F(GuardTest, ALearningRateThatWasReadIsFollowed) {
  const nn::Parameter weight(cpu_, "weight", {1}, nn::Constant(0));
  nn::Sgd sgd({{"weight", weight}}, {.learning_rate = 1});
  const auto scaled = Capture([&](const NDArray& x) { return x * sgd.learning_rate(); });
  scaled(Vector({1}));
  sgd.set_learning_rate(2);
  EXPECT_EQ(Values(scaled(Vector({1}))), Floats({2}));
}

TEST_F(GuardTest, AParameterThatIsPassedAsAnArgumentIsTrained) {
  const nn::Parameter a(cpu_, "a", {1}, nn::Constant(0));
  const nn::Parameter b(cpu_, "b", {1}, nn::Constant(0));
  nn::Sgd sgd({{"a", a}, {"b", b}}, {.learning_rate = 1});
  const auto step = Capture([&](const NDArray& x) {
    const Record record;
    Sum(x).Backward();
    sgd.Step();
  });
  for (const nn::Parameter& passed : {a, b, a, a}) step(passed.value());
  EXPECT_EQ(Values(a.value()), Floats({-3}));
  EXPECT_EQ(Values(b.value()), Floats({-1}));
  EXPECT_EQ(step.stats(), (CaptureStats{.entries = 2, .hits = 2, .misses = 2}));
  EXPECT_THROW_WITH(step(Leaf({1})), InvalidArgument, "no Backward has reached");
}

TEST_F(GuardTest, LeavesThatAreOnlyArgumentsShareAGraph) {
  const auto differentiate = Capture([](const NDArray& x) {
    const Record record;
    Sum(x * x).Backward();
  });
  const nn::Parameter weight(cpu_, "weight", {1}, nn::Constant(3));
  differentiate(Leaf({1}));
  differentiate(weight.value());
  nn::Sgd({{"weight", weight}}, {.learning_rate = 1}).Step();
  EXPECT_EQ(Values(weight.value()), Floats({-3}));
  EXPECT_EQ(differentiate.stats().misses, 1);
}

TEST_F(GuardTest, ABackwardThatThrewStopsReplaysAsItStopsEagerCode) {
  const nn::Parameter weight(cpu_, "weight", {1}, nn::Constant(1));
  nn::Sgd sgd({{"weight", weight}});
  const Record record;
  const auto add = Capture([&] { Sum(weight.value()).Backward({.accumulate = true}); });
  const auto step = Capture([&] { sgd.Step(); });
  add();
  step();
  add();
  EXPECT_THROW(Vector({1}).Backward(), InvalidArgument);
  EXPECT_THROW_WITH(step(), InvalidArgument, "the last Backward threw");

  const NDArray large = Sum(Ones(cpu_, {1 << 16}) * weight.value());
  cpu_.SetMemoryBudget(cpu_.memory().live_bytes + 1024);
  EXPECT_THROW(large.Backward({.accumulate = true}), OutOfMemory);
  EXPECT_THROW_WITH(add(), InvalidArgument, "left a part of the gradient");
  sgd.ZeroGrad();
  add();
  step();
  EXPECT_EQ(Values(weight.grad()), Floats({1}));
}

TEST_F(GuardTest, WhatTheHostDrawsIsFreshInEachCall) {
  const NDArray rows = Counting({32});
  const auto first_batch = [&] { return (*io::Batches({rows}, {.size = 16}).begin())[0]; };
  const auto two_batches = [&](const auto& function) {
    runtime_.Seed(1);
    return std::vector{Values(function()), Values(function())};
  };
  EXPECT_EQ(two_batches(Capture(first_batch)), two_batches(first_batch));
}

TEST_F(GuardTest, ALeafThatIsMadeInsideIsNewInEachCall) {
  const NDArray outside = Vector({3});
  const auto slope = Capture([&] {
    NDArray x = outside.Detach();
    x.AttachGrad();
    const Record record;
    Sum(x * x).Backward({.accumulate = true});
    return x.grad();
  });
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Values(slope()), Floats({6}));
  EXPECT_EQ(slope.stats().misses, 1);
}

TEST_F(InsideATraceTest, OneThatThrowsChangesNothing) {
  const nn::Parameter weight(cpu_, "weight", {1}, nn::Constant(3));
  nn::Sgd sgd({{"weight", weight}});
  const Record record;
  const NDArray square = Sum(weight.value() * weight.value());
  const auto step = Capture([&] {
    Sum(weight.value()).Backward();
    sgd.Step();
    Values(weight.value());
  });
  EXPECT_THROW_WITH(step(), InvalidArgument, "cannot be read");
  EXPECT_THROW_WITH(sgd.Step(), InvalidArgument, "no Backward has reached");
  square.Backward();
  EXPECT_EQ(Values(weight.grad()), Floats({6}));
}

TEST_F(InsideATraceTest, ParametersThatAreMadeThereAreAsEagerCodeLeavesThem) {
  nn::Dense source = Scale(cpu_, 5);
  nn::Dense copy = Scale(cpu_, 1);
  source(Ones(cpu_, {1, 1}));
  EXPECT_THROW(Capture([&] { copy.CopyFrom(source), runtime_.Seed(1); })(), InvalidArgument);
  EXPECT_EQ(Weights(copy), Floats({5}));

  const Record record;
  const NDArray of_frozen = Capture([&] {
    nn::Dense frozen(1);
    frozen.Freeze();
    frozen.Initialize(cpu_);
    return frozen(Ones(cpu_, {1, 1}));
  })();
  EXPECT_THROW_WITH(of_frozen.Backward(), InvalidArgument, "was not recorded");
}

TEST_F(InsideATraceTest, ATaskIsPushedInEachCall) {
  std::atomic<int> runs = 0;
  const auto push = Capture([&] { runtime_.engine().Push([&] { ++runs; }, {}); });
  for (int i = 0; i < 3; ++i) push();
  runtime_.WaitAll();
  EXPECT_EQ(runs, 3);
}

TEST_F(InsideATraceTest, WhatCannotBeReplayedIsRefused) {
  nn::Sequential net = SmallMlp(cpu_);
  net.Hybridize();
  const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "weights";
  const NDArray x = Ones(cpu_, {2, 4});
  const Record record;
  const NDArray loss = Sum(net(x));
  net.Save(file);
  const std::function<void()> calls[] = {[&] { loss.Backward(); },
                                         [&] { net.Save(file); },
                                         [&] { net.Load(file); },
                                         [&] { net.Freeze(); },
                                         [&] { runtime_.Seed(1); },
                                         [&] { std::ostringstream() << x * 2; },
                                         [&] { Ones(Runtime().cpu(), {1}) + Ones(cpu_, {1}); }};
  for (const auto& call : calls) EXPECT_THROW(Capture(call)(), InvalidArgument);
  loss.Backward();
}

TEST_F(InsideATraceTest, AllElseWorks) {
  nn::Sequential net = SmallMlp(cpu_, 16, 0);
  const NDArray x = Ones(cpu_, {2, 4});
  const Floats expected = Values(net(x));
  const ScratchFolder folder;
  io::Save(folder.path() / "x", {{"x", x}});
  const std::function<NDArray()> calls[] = {
      [&] { return io::Load(cpu_, folder.path() / "x").at("x"); },
      [&] { return (*io::Batches({x}, {.size = 2, .shuffle = false}).begin())[0]; },
      [&] { return net.Initialize(cpu_), x; },
      [&] { return net.Summary(x), x; },
      [&] { return runtime_.WaitAll(), cpu_.ReleaseCachedMemory(), x; },
      [&] { return runtime_.profiler().Table(cpu_), LeakDetector(cpu_).Step(), x; }};
  for (const auto& call : calls) {
    const auto captured = Capture([&] { return net(call()); });
    for (int i = 0; i < 2; ++i) EXPECT_EQ(Values(captured()), expected);
  }
}

TEST_F(InsideATraceTest, AFunctionMayReplaceItself) {
  struct Restless : nn::Block {
    Restless() : Block("restless") {}
    NDArray Forward(const NDArray& x) override {
      Hybridize();
      return x + 1;
    }
  };
  Restless block;
  block.Initialize(cpu_);
  block.Hybridize();
  EXPECT_EQ(Values(block(Vector({1}))), Floats({2}));

  Captured<NDArray> function = Capture([&](const NDArray& x) {
    function = Capture([](const NDArray& y) { return y * 3; });
    return x + 1;
  });
  EXPECT_EQ(Values(function(Vector({1}))), Floats({2}));
  EXPECT_EQ(Values(function(Vector({1}))), Floats({3}));
}

TEST_F(InsideATraceTest, AHistoryThatEscapesIsRefused) {
  const NDArray weight = Leaf({1, 2});
  NDArray escaped;
  const Record record;
  Capture([&] { escaped = Slice(weight, 0, 0, 1); })();
  EXPECT_THROW_WITH(escaped * 2, InvalidArgument, "was recorded while tracing");
  EXPECT_THROW_WITH(escaped.Backward(), InvalidArgument, "was recorded while tracing");
}

}  // namespace
}  // namespace tally::testing
