#include <cmath>
#include <tuple>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;

class GradTest : public RuntimeTest {
 protected:
  nn::Sequential Net() {
    runtime_.Seed(1);
    nn::Sequential net("net");
    net.Add(nn::Dense(8, {.activation = nn::Act::kTanh}));
    net.Add(nn::Dense(8, {.activation = nn::Act::kTanh}));
    net.Add(nn::Dense(1));
    net.Initialize(cpu_);
    net(points_);
    return net;
  }

  // Three steps on a loss with a second derivative by the input. Returns the weights.
  Floats Train(nn::Block& net, std::optional<CaptureOptions> options) {
    nn::Adam adam(net.Parameters(), {.learning_rate = 0.01});
    const auto step = [&](NDArray x) {
      x.AttachGrad();
      const Record record;
      const NDArray u = net(x);
      const NDArray curvature = Grad(Grad(u, {x})[0], {x})[0];
      const NDArray loss = Mean(Pow(curvature + u - 1, 2));
      loss.Backward();
      adam.Step();
      return loss;
    };
    auto captured = Capture(step, options.value_or(CaptureOptions()));
    for (int i = 0; i < 3; ++i) options ? captured(points_ + i) : step(points_ + i);
    return Weights(net);
  }

  NDArray points_ = Counting({12, 1}) / 12;
};

TEST_F(GradTest, GivesEveryOrderOfAPolynomial) {
  const NDArray x = Leaf({0, 2});
  const Record record;
  NDArray y = Pow(x, 4);
  for (const Floats& expected :
       {Floats{0, 32}, Floats{0, 48}, Floats{0, 48}, Floats{24, 24}, Floats{0, 0}, Floats{0, 0}}) {
    y = Grad(y, {x})[0];
    EXPECT_EQ(Values(y), expected);
  }
}

TEST_F(GradTest, AConstantDerivativeHasAGradientOfZeros) {
  const NDArray x = Leaf({1, 2});
  const Record record;
  EXPECT_THAT(Values(Grad(Grad(x * 3, {x})[0], {x})[0]), ElementsAre(0, 0));
}

TEST_F(GradTest, KeepsTheHistoryAndLeavesGradAlone) {
  const NDArray x = Leaf({1, 2});
  NDArray y;
  {
    const Record record;
    y = x * x;
  }
  NDArray gradient = Grad(y, {x})[0];
  EXPECT_THAT(Values(gradient), ElementsAre(2, 4));
  EXPECT_THAT(Values(x.grad()), ElementsAre(0, 0));
  EXPECT_THROW_WITH(gradient.Backward(), InvalidArgument, "was not recorded");
  y.Backward();
  EXPECT_THAT(Values(x.grad()), ElementsAre(2, 4));
}

TEST_F(GradTest, TakesIntermediateAndRepeatedInputs) {
  const NDArray x = Leaf({1, 2});
  const Record record;
  const NDArray h = x * 3;
  const std::vector<NDArray> gradients = Grad(h * h + x, {h, x, h});
  EXPECT_THAT(Values(gradients[0]), ElementsAre(6, 12));
  EXPECT_THAT(Values(gradients[1]), ElementsAre(19, 37));
  EXPECT_THAT(Values(gradients[2]), ElementsAre(6, 12));
}

TEST_F(GradTest, EachResultHasMemoryOfItsOwn) {
  const NDArray a = Leaf({1, 2});
  const NDArray b = Leaf({3, 4});
  const Record record;
  const NDArray sum = Sum(a + b);
  const PauseRecording pause;
  std::vector<NDArray> gradients = Grad(sum, {a, b});
  gradients[0] *= 5;
  EXPECT_THAT(Values(gradients[1]), ElementsAre(1, 1));
}

TEST_F(GradTest, ComputesNoGradientThatWasNotAskedFor) {
  const NDArray weight = Zeros(cpu_, {512, 512});
  NDArray x = Zeros(cpu_, {1, 512});
  NDArray(weight).AttachGrad();
  x.AttachGrad();
  const Record record;
  const NDArray y = Linear(x, weight);
  cpu_.ResetPeak();
  Grad(y, {x});
  EXPECT_LT(cpu_.memory().peak_bytes, size_t{512} * 512 * 4 * 3 / 2);
}

TEST_F(GradTest, NamesWhatIsMissing) {
  const NDArray x = Leaf({1}, "x");
  const NDArray other = Leaf({1}, "other");
  EXPECT_THROW_WITH(Grad(x * 2, {x}), InvalidArgument, "while a Record lives");
  const Record record;
  EXPECT_THROW_WITH(Grad(x * 2, {Vector({1}, "plain")}), InvalidArgument, "plain was not recorded");
  EXPECT_THROW_WITH(Grad(x * 2, {x, other}), InvalidArgument, "not computed from input 1, other");
}

TEST_F(GradTest, RefusesOnlyAnOperatorOnTheWay) {
  nn::BatchNorm norm;
  norm.Initialize(cpu_);
  NDArray x = Counting({4, 2});
  x.AttachGrad();
  const Record record;
  const NDArray h = norm(x);
  const NDArray y = h * h;
  EXPECT_THROW_WITH(Grad(y, {x}), InvalidArgument, "batch_norm has no higher derivative");
  EXPECT_EQ(Values(Grad(y, {h})[0]), Values(h * 2));
  const PauseRecording pause;
  const NDArray first = Grad(y, {x})[0];
  y.Backward();
  EXPECT_EQ(Values(first), Values(x.grad()));
}

TEST_F(GradTest, TrainsAlikeHoweverTheNetRuns) {
  nn::Sequential eager = Net();
  const Floats before = Weights(eager);
  const Floats expected = Train(eager, std::nullopt);
  EXPECT_NE(expected, before);
  nn::Sequential captured = Net();
  EXPECT_EQ(Train(captured, CaptureOptions{.check = true}), expected);
  nn::Sequential recomputed = Net();
  recomputed.Recompute();
  EXPECT_EQ(Train(recomputed, std::nullopt), expected);
  nn::Sequential hybridized = Net();
  hybridized.Hybridize();
  EXPECT_THAT(Train(hybridized, std::nullopt), Pointwise(FloatNear(1e-5), expected));
}

TEST_F(GradTest, PassesThroughAHybridizedBlockThatRecomputes) {
  const auto gradient = [&](bool hybridized) {
    nn::Sequential net = Net();
    net.Recompute();
    if (hybridized) net.Hybridize();
    NDArray x = points_.Clone();
    x.AttachGrad();
    const Record record;
    const NDArray u = net(Slice(x, 0, 0, 6)) * net(Slice(x, 0, 6, 12));
    Grad(Grad(u, {x})[0], {x})[0].Backward();
    return Values(x.grad());
  };
  EXPECT_THAT(gradient(true), Pointwise(FloatNear(1e-5), gradient(false)));
}

TEST_F(GradTest, IgnoresWhatCameBeforeItsInputs) {
  const NDArray x = Leaf({1, 2});
  const Record record;
  const NDArray carried = x * x;
  carried.Backward();
  EXPECT_THAT(Values(Grad(carried * carried, {carried})[0]), ElementsAre(2, 8));
  EXPECT_THROW_WITH(Grad(carried * x, {x}), InvalidArgument, "has released");
}

TEST_F(GradTest, RefusesAResultOfAGraphThatFeedsAnother) {
  const auto both = Capture([](const NDArray& x) {
    const NDArray features = x * x;
    return std::tuple(features, features * features);
  });
  const NDArray x = Leaf({1, 2});
  const Record record;
  NDArray features;
  NDArray scores;
  std::tie(features, scores) = both(x);
  EXPECT_THROW_WITH(Grad(scores + features, {features}), InvalidArgument, "another result from it");
  EXPECT_THROW_WITH(features.RetainGrad(), InvalidArgument, "another result from it");
  EXPECT_THAT(Values(Grad(scores * 2, {scores})[0]), ElementsAre(2, 2));
}

TEST_F(GradTest, RefusesATransposeThatAProductHasBypassed) {
  const nn::Parameter weight(cpu_, "weight", {1, 2}, nn::Constant(1));
  const Record record;
  NDArray turned = Transpose(weight.value());
  const NDArray y = MatMul(Counting({1, 2}), turned) + Sum(turned);
  EXPECT_THROW_WITH(Grad(y, {turned}), InvalidArgument, "ask for the parameter's");
  EXPECT_THROW_WITH(turned.RetainGrad(), InvalidArgument, "ask for the parameter's");
  EXPECT_THAT(Values(Grad(y, {weight.value()})[0]), ElementsAre(1, 2));
}

TEST_F(GradTest, TakesATransposeThatNoProductHasBypassed) {
  const nn::Parameter weight(cpu_, "weight", {1, 2}, nn::Constant(1));
  const Record record;
  const NDArray turned = Transpose(weight.value());
  EXPECT_THROW_WITH(MatMul(Counting({1, 3}), turned), InvalidArgument, "has 3 columns");
  EXPECT_THAT(Values(Grad(MatMul(Vector({3, 4}), turned), {turned})[0]), ElementsAre(3, 4));
}

TEST_F(GradTest, ACaptureCanAttachToAnArgumentWithAHistory) {
  auto slope = Capture([](NDArray x) {
    x.AttachGrad();
    const Record record;
    (x * x).Backward();
    return x.grad().Clone();
  });
  const NDArray leaf = Leaf({1, 2});
  const Record record;
  EXPECT_THAT(Values(slope(leaf * 3)), ElementsAre(6, 12));
}

TEST_F(GradTest, RetainGradSeesEveryUseAndKeepsTheHistory) {
  const NDArray x = Leaf({1, 2});
  const Record record;
  NDArray h = x * 3;
  const NDArray earlier = h * h;
  h.RetainGrad();
  (earlier + h).Backward();
  EXPECT_THAT(Values(h.grad()), ElementsAre(7, 13));
  EXPECT_THAT(Values(x.grad()), ElementsAre(21, 39));
}

TEST_F(GradTest, RetainGradWorksInAndAfterACapture) {
  const NDArray x = Leaf({1, 2});
  auto inside = Capture([&] {
    const Record record;
    NDArray h = x * 3;
    h.RetainGrad();
    (h * h).Backward();
    return h.grad();
  });
  for (int i = 0; i < 2; ++i) EXPECT_THAT(Values(inside()), ElementsAre(6, 12));

  const Record record;
  NDArray h = Capture([](const NDArray& a) { return a * a; })(x);
  h.RetainGrad();
  (h * 5).Backward();
  EXPECT_THAT(Values(h.grad()), ElementsAre(5, 5));
  EXPECT_THAT(Values(x.grad()), ElementsAre(10, 20));
}

TEST_F(GradTest, RetainGradNeedsAHistory) {
  EXPECT_THROW_WITH(Vector({1}).RetainGrad(), InvalidArgument, "has no history");
}

}  // namespace
}  // namespace tally::testing
