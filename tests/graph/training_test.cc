// Captured steps and hybridized blocks train as eager code does.

#include <functional>

#include "tally/ndarray/runtime_state.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using CapturedTrainingTest = RuntimeTest;
enum class Way { kEager, kCaptured, kChecked, kHybridized, kHybridizedInCapture };

// Every loss, then the last weights and gradient. The first call also initializes the layers.
Floats HundredSteps(Way way, internal::RuntimeParts parts = {}) {
  Runtime runtime({.threads = 2, .seed = 5}, std::move(parts));
  const Device cpu = runtime.cpu();
  nn::Sequential net = SmallMlp(cpu);
  nn::Adam adam(net.Parameters());
  if (way == Way::kHybridized || way == Way::kHybridizedInCapture) net.Hybridize();
  std::function<NDArray(const NDArray&, const NDArray&)> step =
      [&](const NDArray& x, const NDArray& y) { return TrainStep(net, adam, x, y); };
  if (way != Way::kEager && way != Way::kHybridized) {
    step = Capture(step, {.check = way == Way::kChecked});
  }
  std::vector<NDArray> results;
  for (int i = 0; i < 100; ++i) {
    const int64_t batch = i % 3 == 0 ? 7 : 32;
    adam.set_learning_rate(0.1 / (1 + i));
    const NDArray x = RandomNormal(cpu, {batch, 10});
    results.push_back(step(x, RandomInt(cpu, {batch}, 0, 3)));
  }
  results.push_back(net.Parameters().front().parameter.grad());
  Floats all = Weights(net);
  for (const NDArray& result : results) std::ranges::copy(Values(result), std::back_inserter(all));
  return all;
}

TEST(CapturedTraining, AgreesWithEagerToTheBitOnAnySchedule) {
  const Floats eager = HundredSteps(Way::kEager);
  for (const Way way :
       {Way::kCaptured, Way::kChecked, Way::kHybridized, Way::kHybridizedInCapture}) {
    SCOPED_TRACE(static_cast<int>(way));
    EXPECT_EQ(HundredSteps(way), eager);
    EXPECT_EQ(HundredSteps(way, {.executor = internal::MakeShuffledExecutor(3)}), eager);
  }
}

// Applies one layer twice, so its parameters are shared.
class Tied : public nn::Block {
 public:
  Tied() : Block("tied"), layer(AddChild("layer", nn::Dense(4, {.activation = nn::Act::kTanh}))) {}

  nn::Dense& layer;

 private:
  NDArray Forward(const NDArray& x) override { return layer(layer(x)); }
};

TEST_F(CapturedTrainingTest, TwoForwardsShareOneBackward) {
  Tied net;
  net.Initialize(cpu_);
  const NDArray a = RandomNormal(cpu_, {3, 4});
  const NDArray b = RandomNormal(cpu_, {3, 4});
  Floats eager;  // From the first check.
  const auto check = [&](Tied& block) {
    const Record record;
    Sum(block(a) * block(b)).Backward();
    const Floats gradient = Values(block.layer.weight().grad());
    if (eager.empty()) eager = gradient;
    EXPECT_THAT(gradient, ::testing::Pointwise(::testing::FloatNear(1e-5), eager));
    block.layer.weight().grad().CopyFrom(Zeros(cpu_, {}));
  };
  check(net);
  net.layer.Hybridize();
  check(net);
  net.Hybridize();
  check(net);
  Tied moved = std::move(net);
  check(moved);
  EXPECT_EQ(moved.capture_stats(), (CaptureStats{.entries = 1, .hits = 3, .misses = 1}));
}

TEST_F(CapturedTrainingTest, EachModeHasItsOwnGraph) {
  nn::Sequential net = SmallMlp(cpu_);
  const NDArray x = RandomNormal(cpu_, {8, 4});
  const Floats plain = Values(net(x));
  net.Hybridize();
  EXPECT_EQ(Values(net(x)), plain);
  const Record record;
  EXPECT_NE(Values(net(x)), plain);
  const Record evaluate({.training = false});
  EXPECT_EQ(Values(net(x)), plain);
  EXPECT_EQ(net.capture_stats().entries, 3);
}

TEST_F(CapturedTrainingTest, ABadLabelLeavesWeightsAndStateAsTheyWere) {
  const auto weights_after = [&](bool stumble) {
    runtime_.Seed(1);
    nn::Sequential net = SmallMlp(cpu_, 16, 0);
    nn::Adam adam(net.Parameters());
    const auto step = Capture([&](NDArray& x, NDArray& y) {
      const ProfilerScope scope("train");
      return TrainStep(net, adam, x, y);
    });
    const NDArray x = Counting({2, 4});
    const NDArray good = FromVector<int64_t>(cpu_, {0, 2}, {2});
    step(x, good);
    if (stumble) {
      const Floats before = Weights(net);
      const NDArray loss = step(x, FromVector<int64_t>(cpu_, {0, 9}, {2}));
      EXPECT_THROW_WITH(Values(loss), InvalidArgument, "train (cross_entropy)");
      EXPECT_THROW_WITH(runtime_.WaitAll(), InvalidArgument, "9");
      EXPECT_EQ(Weights(net), before);
    }
    step(x, good);
    return Weights(net);
  };
  EXPECT_EQ(weights_after(true), weights_after(false));
}

TEST_F(CapturedTrainingTest, AShapeErrorNamesItsBlock) {
  nn::Sequential net = SmallMlp(cpu_);
  net.Hybridize();
  net(Ones(cpu_, {2, 4}));
  EXPECT_THROW_WITH(net(Ones(cpu_, {2, 5})), InvalidArgument,
                    "mlp:dense0 (dense): the input has 5");
}

TEST_F(CapturedTrainingTest, ASmallerBatchWorksAfterRunningOutOfMemory) {
  nn::Sequential net = SmallMlp(cpu_, 256);
  nn::Adam adam(net.Parameters());
  const auto step = Capture([&](NDArray& x, NDArray& y) { return TrainStep(net, adam, x, y); });
  const auto train = [&](int64_t n) { step(Ones(cpu_, {n, 4}), RandomInt(cpu_, {n}, 0, 3)); };
  train(1024);
  const Floats before = Weights(net);
  cpu_.SetMemoryBudget(cpu_.memory().live_bytes + 200'000);
  EXPECT_THROW_WITH(train(1024), OutOfMemory, "mlp");
  EXPECT_EQ(Weights(net), before);
  train(8);
  EXPECT_NE(Weights(net), before);
}

TEST_F(CapturedTrainingTest, ACapturedStepFollowsBackwardCallsOutsideIt) {
  const nn::Parameter a(cpu_, "a", {1}, nn::Constant(0));
  const nn::Parameter b(cpu_, "b", {1}, nn::Constant(0));
  nn::Sgd sgd({{"a", a}, {"b", b}}, {.learning_rate = 1});
  const auto step = Capture([&] { sgd.Step(); });
  const Record record;
  for (const nn::Parameter& reached : {a, a, b}) {
    Sum(reached.value()).Backward();
    step();
  }
  EXPECT_THROW_WITH(step(), InvalidArgument, "no Backward has reached");
  EXPECT_EQ(Values(a.value()), Floats({-2}));
  EXPECT_EQ(Values(b.value()), Floats({-1}));
  EXPECT_EQ(step.stats().hits, 1);
}

TEST_F(CapturedTrainingTest, AnEagerStepFollowsCapturedAccumulation) {
  const nn::Parameter weight(cpu_, "weight", {1}, nn::Constant(0));
  nn::Sgd sgd({{"weight", weight}}, {.learning_rate = 1});
  const auto accumulate = Capture([&](const NDArray& x) {
    const Record record;
    Sum(x * weight.value()).Backward({.accumulate = true});
  });
  for (int i = 0; i < 2; ++i) {
    sgd.ZeroGrad();
    accumulate(Vector({1}));
    accumulate(Vector({2}));
    sgd.Step();
  }
  EXPECT_EQ(Values(weight.value()), Floats({-6}));
}

// A tree is written in postfix: 'x' is the next row of `leaves`, and '+' joins two subtrees.
TEST_F(CapturedTrainingTest, ATreeShapedNetHasABucketForEachTree) {
  nn::Dense join(4, {.activation = nn::Act::kTanh});
  join.Initialize(cpu_);
  std::string tree;
  const auto gradient = [&](const NDArray& leaves) {
    const Record record;
    std::vector<NDArray> stack;
    for (int64_t row = 0; const char token : tree) {
      if (token == 'x') {
        stack.push_back(Slice(leaves, 0, row, row + 1));
        ++row;
        continue;
      }
      stack.end()[-2] = join(stack.end()[-2] + stack.back());
      stack.pop_back();
    }
    Sum(stack.back()).Backward();
    return join.weight().grad().Clone();
  };
  const auto captured = Capture(gradient);
  for (const char* shape : {"xx+x+x+", "xx+xx++", "xxxx+++", "xx+xx++", "xx+x+x+"}) {
    tree = shape;
    const NDArray leaves = RandomNormal(cpu_, {4, 4});
    EXPECT_EQ(Values(captured.Bucket(tree)(leaves)), Values(gradient(leaves))) << tree;
  }
  EXPECT_EQ(captured.stats(), (CaptureStats{.entries = 3, .hits = 2, .misses = 3}));
}

}  // namespace
}  // namespace tally::testing
