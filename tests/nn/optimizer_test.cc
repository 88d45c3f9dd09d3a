#include "tests/support/optimizer_runs.h"

namespace tally::testing {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

class OptimizerTest : public RuntimeTest {
 protected:
  // Three steps down the sum of w^3, from {1, -2}.
  template <typename Method, typename Options>
  Floats Descend(Options options) {
    w_.value().CopyFrom(Vector({1, -2}));
    Method optimizer({{"w", w_}}, options);
    for (int step = 0; step < 3; ++step) {
      const Record record;
      Sum(w_.value() * w_.value() * w_.value()).Backward();
      optimizer.Step();
    }
    return Values(w_.value());
  }

  static void Reach(const nn::Parameter& parameter, BackwardOptions options = {}) {
    const Record record;
    Sum(parameter.value()).Backward(options);
  }

  nn::Parameter w_{cpu_, "w", {2}, nn::Constant(0)};
  nn::Parameter v_{cpu_, "v", {2}, nn::Constant(0)};
};

// The expected values are PyTorch's.
TEST_F(OptimizerTest, FollowsPyTorchsFormulas) {
  const auto near = [](const Floats& expected) { return Pointwise(FloatNear(1e-5), expected); };
  EXPECT_THAT(Descend<nn::Sgd>(nn::SgdOptions{0.01}), near({0.915165, -2.407360}));
  EXPECT_THAT(Descend<nn::Sgd>(nn::SgdOptions{0.01, 0.9, 0.1}), near({0.834766, -2.735712}));
  EXPECT_THAT(Descend<nn::Sgd>(nn::SgdOptions{0.01, 0.9, 0.1, true}), near({0.774672, -3.181626}));
  EXPECT_THAT(Descend<nn::Adam>(nn::AdamOptions{0.1, 0.8, 0.9, 0.01, 0.5}),
              near({0.704878, -2.300350}));
  EXPECT_THAT(Descend<nn::AdamW>(nn::AdamWOptions{0.1}), near({0.701520, -2.294198}));
  EXPECT_THAT(Descend<nn::RmsProp>(nn::RmsPropOptions{}), near({0.788768, -2.236697}));
  EXPECT_THAT(Descend<nn::RmsProp>(nn::RmsPropOptions{0.01, 0.9, 0.01, 0.5, 0.8}),
              near({0.866049, -2.138735}));
  EXPECT_THAT(Descend<nn::RmsProp>(nn::RmsPropOptions{0.01, 0.9, 0.01, 0.5, 0.8, true}),
              near({0.854785, -2.151029}));
}

TEST_F(OptimizerTest, GroupsStepAsOptimizersOfTheirOwnWould) {
  for (const MakeOptimizer make : kEveryOptimizer) {
    ExpectGroupsLikeOptimizers(make, /*on_gpu=*/false, std::nullopt);
    ExpectGroupsLikeOptimizers(make, /*on_gpu=*/false, CaptureOptions{.check = true});
    ExpectGroupsLikeOptimizers(make, /*on_gpu=*/false,
                               CaptureOptions{.fit = true, .keep_gradients = false});
  }
}

TEST_F(OptimizerTest, ACapturedStepFollowsAChangeToAGroup) {
  nn::Sgd sgd({{"w", w_}, {"v", v_}}, {.learning_rate = 1});
  const auto step = Capture([&] {
    Reach(w_);
    Reach(v_);
    sgd.Step();
  });
  for (const double scale : {1.0, 0.5, 0.5}) {
    sgd.Configure({{"v", v_}}, {.learning_rate_scale = scale});
    step();
  }
  EXPECT_EQ(step.stats().misses, 2);
  const nn::Parameter other(cpu_, "other", {2}, nn::Constant(0));
  EXPECT_THROW_WITH(sgd.Configure({{"w", w_}, {"other", other}}, {.learning_rate_scale = 0}),
                    InvalidArgument, "other is not one of its parameters");
  EXPECT_THROW_WITH(sgd.Configure({{"w", w_}}, {.weight_decay = -1}), InvalidArgument,
                    "weight_decay is -1");
  step();
  EXPECT_EQ(Values(w_.value()), (Floats{-4, -4}));
  EXPECT_EQ(Values(v_.value()), (Floats{-2.5, -2.5}));
}

TEST_F(OptimizerTest, SkipsParametersThatNoBackwardReached) {
  nn::Adam adam({{"w", w_}, {"v", v_}, {"w again", w_}}, {.learning_rate = 1});
  Reach(w_);
  adam.Step();
  adam.set_learning_rate(0.5);
  Reach(v_);
  adam.Step();
  EXPECT_THAT(Values(w_.value()), Pointwise(FloatNear(1e-5), Floats{-1, -1}));
  EXPECT_THAT(Values(v_.value()), Pointwise(FloatNear(1e-5), Floats{-0.5, -0.5}));
  EXPECT_THROW_WITH(adam.Step(), InvalidArgument, "no Backward has reached");
}

TEST_F(OptimizerTest, RefusesTheGradientsOfABackwardThatThrew) {
  nn::Sgd sgd({{"w", w_}}, {.learning_rate = 1});
  {
    const Record record;
    NDArray factor = Vector({1, 1});
    const NDArray y = w_.value() * factor;
    factor += 1;
    EXPECT_THROW(y.Backward(), InvalidArgument);
  }
  EXPECT_THROW_WITH(sgd.Step(), InvalidArgument, "the last Backward threw");
  {
    const Record record;
    const NDArray y = w_.value() * 2;
    w_.grad();  // So that the pass is refused only once it has begun.
    cpu_.SetMemoryBudget(1);
    EXPECT_THROW(y.Backward(), OutOfMemory);
    cpu_.SetMemoryBudget(0);
  }
  EXPECT_THROW_WITH(Reach(w_, {.accumulate = true}), InvalidArgument, "ZeroGrad");
  sgd.ZeroGrad();
  Reach(w_, {.accumulate = true});
  Reach(w_, {.accumulate = true});
  sgd.Step();
  EXPECT_EQ(Values(w_.value()), (Floats{-2, -2}));
}

TEST_F(OptimizerTest, RefusesToStepAfterABackwardThatReachedNothing) {
  nn::Sgd sgd({{"w", w_}});
  const Record record;
  const NDArray shared = w_.value() * 2;
  const NDArray second = shared * 5;
  shared.Backward();
  EXPECT_THROW(second.Backward({.accumulate = true}), InvalidArgument);
  EXPECT_THROW_WITH(sgd.Step(), InvalidArgument, "the last Backward threw");
}

TEST_F(OptimizerTest, AFailedLossUpdatesNothingEvenBesideTheFailure) {
  nn::Sgd sgd({{"w", w_}});
  const Record record;
  const NDArray failed = CrossEntropy(Zeros(cpu_, {1, 2}), FromVector<int64_t>(cpu_, {7}, {1}));
  (Sum(w_.value()) + failed).Backward();
  sgd.Step();
  EXPECT_EQ(Values(w_.value()), (Floats{0, 0}));
}

TEST_F(OptimizerTest, RefusesBadSettings) {
  const std::vector<nn::NamedParameter> w = {{"w", w_}};
  EXPECT_THROW_WITH(nn::Sgd({}, {}), InvalidArgument, "no parameters");
  EXPECT_THROW_WITH(nn::Sgd(w, {.learning_rate = -1}), InvalidArgument, "learning rate is -1");
  EXPECT_THROW_WITH(nn::Sgd(w, {.nesterov = true}), InvalidArgument, "needs a momentum");
  EXPECT_THROW_WITH(nn::Adam(w, {.beta2 = 1}), InvalidArgument, "beta2 is 1");
  EXPECT_THROW_WITH(nn::RmsProp(w, {.alpha = 2}), InvalidArgument, "alpha is 2");
}

}  // namespace
}  // namespace tally::testing
