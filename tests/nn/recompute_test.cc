// Block::Recompute gives the plain block's bits from less memory.

#include <functional>
#include <optional>
#include <tuple>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ArrayList = std::vector<NDArray>;

// A block whose forward is a function of its inputs.
class FunctionBlock : public nn::Block {
 public:
  using Function = std::function<ArrayList(std::span<const NDArray>)>;

  FunctionBlock(const Device& device, Function function)
      : Block("function"), function_(std::move(function)) {
    Initialize(device);
  }

 private:
  ArrayList ForwardMany(std::span<const NDArray> inputs) override { return function_(inputs); }

  Function function_;
};

// Has a layer that is used twice, a frozen one, running statistics, noise and changes in place.
class Assorted : public nn::Block {
 public:
  explicit Assorted(int64_t width)
      : Block("assorted"),
        twice(AddChild("twice", nn::Dense(width, {.activation = nn::Act::kGelu}))),
        frozen_(AddChild("frozen", nn::Dense(width))),
        norm_(AddChild("norm", nn::BatchNorm())),
        layer_(AddChild("layer", nn::TransformerLayer(width, 2, {.feedforward = 3 * width}))),
        level_(AddState("level", {1}, nn::Constant(1))) {
    frozen_.Freeze();
  }

  Block& twice;

 private:
  NDArray Forward(const NDArray& x) override {
    NDArray h = frozen_(twice(x));
    h += RandomNormal(x.device(), h.shape()) * 0.1;
    h = layer_(twice(ApplyDropout(norm_(h), 0.25)));
    const NDArray scaled = Tanh(h * level_.value().Clone());
    const PauseRecording pause;
    level_.value().CopyFrom(level_.value() * 0.5 + Mean(Abs(h)));
    return scaled;
  }

  Block& frozen_;
  Block& norm_;
  Block& layer_;
  nn::Parameter level_;
};

enum class Way { kEager, kCaptured, kHybridized, kParentHybridized, kChildHybridized };

struct Training {
  Floats values;  // The losses, the weights, and then a result that shows the state.
  size_t peak_bytes = 0;
};

Training TrainAssorted(Way way, bool recompute, bool dry = false) {
  Runtime runtime({.threads = 2, .dry_run = dry});
  nn::Sequential net("net");
  for (int i = 0; i < 4; ++i) {
    Assorted& block = net.Add(Assorted(8));
    if (recompute) block.Recompute();
    if (way == Way::kHybridized) block.Hybridize();
    if (way == Way::kChildHybridized) block.twice.Hybridize();
  }
  if (way == Way::kParentHybridized) net.Hybridize();
  net.Initialize(runtime.cpu());
  nn::AdamW optimizer(net.Parameters());
  std::function<NDArray(const NDArray&)> step = [&](const NDArray& x) {
    const Record record;
    const NDArray loss = Mean(Abs(net(x) - x));
    loss.Backward();
    optimizer.Step();
    return loss;
  };
  if (way == Way::kCaptured) step = Capture(step);

  Training training;
  const auto append = [&](const NDArray& array) {
    if (!dry) std::ranges::copy(Values(array), std::back_inserter(training.values));
  };
  const NDArray x = RandomNormal(runtime.cpu(), {9, 31, 8});
  for (int i = 0; i < 3; ++i) append(step(x));
  training.peak_bytes = runtime.cpu().memory().peak_bytes;
  for (const auto& [key, parameter] : net.Parameters()) append(parameter.value());
  append(net(x));
  return training;
}

class RecomputeWays : public ::testing::TestWithParam<Way> {};

INSTANTIATE_TEST_SUITE_P(All, RecomputeWays,
                         ::testing::Values(Way::kEager, Way::kCaptured, Way::kHybridized,
                                           Way::kParentHybridized, Way::kChildHybridized));

TEST_P(RecomputeWays, KeepsTheBitsAndLowersThePeak) {
  const Training plain = TrainAssorted(GetParam(), /*recompute=*/false);
  const Training recomputed = TrainAssorted(GetParam(), /*recompute=*/true);
  EXPECT_EQ(recomputed.values, plain.values);
  EXPECT_LT(recomputed.peak_bytes, plain.peak_bytes * 3 / 4);
  EXPECT_EQ(TrainAssorted(GetParam(), /*recompute=*/true, /*dry=*/true).peak_bytes,
            recomputed.peak_bytes);
}

class RecomputeTest : public RuntimeTest {
 protected:
  static ArrayList TwoBranches(std::span<const NDArray> in) {
    return {Exp(Tanh(in[0] * in[2])) * 2, Tanh(Exp(in[1] - in[2])) * 3};
  }

  // The gradients of two leaves after `backward`, which is given the results of `function` on
  // these and on an array with no history.
  Floats Gradients(const FunctionBlock::Function& function, bool recompute,
                   const std::function<void(const ArrayList&)>& backward) {
    runtime_.Seed(1);
    std::optional<FunctionBlock> block(std::in_place, cpu_, function);
    if (recompute) block->Recompute();
    const NDArray a = Leaf({0.1, -0.7});
    const NDArray b = Leaf({0.4, 0.9});
    const Record record;
    const ArrayList results = (*block)({a, b, Vector({0.3, -0.2})});
    block.reset();
    backward(results);
    return Values(Concat({a.grad(), b.grad()}, 0));
  }

  void ExpectPlainGradients(const FunctionBlock::Function& function,
                            const std::function<void(const ArrayList&)>& backward) {
    EXPECT_EQ(Gradients(function, true, backward), Gradients(function, false, backward));
  }

  static void FromTheFirst(const ArrayList& results) { results[0].Backward(); }

  std::vector<std::string> Activations() {
    std::vector<Allocation> rows = Live();
    std::erase_if(rows, [](const Allocation& row) { return row.role != Role::kActivation; });
    return Owners(rows);
  }
};

TEST_F(RecomputeTest, KeepsOnlyInputsAndKeysUntilBackward) {
  nn::Sequential net = SmallMlp(cpu_);
  net.Recompute();
  const Record record;
  const NDArray y = net(Counting({64, 4}));
  EXPECT_EQ(Activations().size(), 2);  // The result, and the key of the dropout.
  y.Backward();
  EXPECT_EQ(Activations().size(), 1);
}

TEST_F(RecomputeTest, RecomputedValuesKeepTheirOwner) {
  nn::Sequential net = SmallMlp(cpu_, 256);
  const Record record;
  const NDArray x = Counting({64, 4});
  std::vector<std::string> saved;
  {
    const NDArray y = net(x);
    saved = Activations();
  }
  net.Recompute();
  const NDArray y = net(x);
  cpu_.ResetPeak();
  y.Backward();
  EXPECT_THAT(Owners(AtPeak()), ::testing::IsSupersetOf(saved));
}

TEST_F(RecomputeTest, EachOutputMayHaveItsOwnBackward) {
  ExpectPlainGradients(TwoBranches, FromTheFirst);
  ExpectPlainGradients(TwoBranches, [](const ArrayList& y) { (y[0] * y[1]).Backward(); });
  ExpectPlainGradients(TwoBranches, [](const ArrayList& y) {
    y[1].Backward();
    y[0].Backward();
    EXPECT_THROW_WITH(y[0].Backward(), InvalidArgument, "retain_graph");
  });
}

TEST_F(RecomputeTest, ARetainedGraphIsRecomputedForEachPass) {
  ExpectPlainGradients(TwoBranches, [&](const ArrayList& y) {
    const NDArray product = y[0] * y[1];
    const std::vector<std::string> before = Activations();
    product.Backward({.retain_graph = true});
    EXPECT_EQ(Activations(), before);
    product.Backward({.accumulate = true});
  });
}

TEST_F(RecomputeTest, FollowsChangesInPlace) {
  ExpectPlainGradients(
      [&](std::span<const NDArray> in) {
        NDArray noise = RandomUniform(cpu_, {2});
        const NDArray early = Tanh(in[0] * (noise + 1));
        noise *= 3;
        NDArray table = Zeros(cpu_, {2, 2});
        Slice(table, 0, 1, 2).CopyFrom(noise);
        NDArray sum = in[1] * Sum(table);
        sum *= early;
        NDArray last = in[2];
        const NDArray late = Tanh(sum * Exp(last));
        last += 1;
        return ArrayList{Exp(late * last) * 2};
      },
      FromTheFirst);
}

TEST_F(RecomputeTest, RunsForwardOnceAndCoversInnerBlocks) {
  int calls = 0;
  FunctionBlock inner(cpu_, TwoBranches);
  inner.Recompute();
  ExpectPlainGradients(
      [&](std::span<const NDArray> in) {
        ++calls;
        const ArrayList y = inner(in);
        return ArrayList{Tanh(y[0] * y[1]) * 2};
      },
      FromTheFirst);
  EXPECT_EQ(calls, 2);
}

TEST_F(RecomputeTest, RefusesAnInputThatHasChanged) {
  for (const bool hybridized : {false, true}) {
    FunctionBlock block(cpu_, TwoBranches);
    block.Recompute();
    if (hybridized) block.Hybridize();
    const NDArray leaf = Leaf({1, 2});
    NDArray shift = Vector({3, 4}, "shift");
    const Record record;
    const NDArray y = block({leaf, leaf, shift})[1];
    shift += 1;
    EXPECT_THROW_WITH(y.Backward(), InvalidArgument, "'shift', which has been changed in place");
  }
}

TEST_F(RecomputeTest, DropsTheGraphsThatWereTracedBefore) {
  nn::Sequential net = SmallMlp(cpu_, 64, /*dropout=*/0);
  net.Hybridize();
  const Record record;
  const NDArray x = Counting({64, 4});
  net(x);
  net.Recompute();
  const NDArray y = net(x);
  EXPECT_EQ(Activations().size(), 1);
}

}  // namespace
}  // namespace tally::testing
