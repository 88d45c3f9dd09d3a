#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

class FreezeTest : public RuntimeTest {
 protected:
  FreezeTest() { net_.Initialize(cpu_); }

  NDArray Train() { return TrainStep(net_, optimizer_, x_, labels_); }

  nn::Sequential net_{"net"};
  nn::Dense& body_ = net_.Add("body", nn::Dense(4, {.activation = nn::Act::kTanh}));
  nn::Dense& head_ = net_.Add("head", nn::Dense(3));
  nn::Sgd optimizer_{net_.Parameters(), {.learning_rate = 0.1, .weight_decay = 0.1}};
  NDArray x_ = RandomNormal(cpu_, {8, 5});
  NDArray labels_ = RandomInt(cpu_, {8}, 0, 3);
};

TEST_F(FreezeTest, AFrozenBlockKeepsItsWeightsAndNeedsNoGradients) {
  body_.Freeze();
  Train();
  const Floats body = Weights(body_);
  const Floats head = Weights(head_);
  Train();
  EXPECT_EQ(Weights(body_), body);
  EXPECT_NE(Weights(head_), head);
  EXPECT_THAT(Owners(Live()), Not(Contains("net:body:weight/gradient")));
  EXPECT_THROW_WITH(body_.weight().grad(), InvalidArgument, "net:body:weight is frozen");

  body_.Unfreeze();
  Train();
  EXPECT_NE(Weights(body_), body);
  EXPECT_THAT(Owners(Live()), Contains("net:body:weight/gradient"));
}

TEST_F(FreezeTest, GradientsPassThroughAFrozenBlock) {
  Train();
  head_.Freeze();
  const Floats body = Weights(body_);
  const Floats head = Weights(head_);
  const Record record;
  CrossEntropy(net_(x_), labels_).Backward();
  const Floats through_frozen = Values(body_.weight().grad());
  head_.Unfreeze();
  CrossEntropy(net_(x_), labels_).Backward();
  EXPECT_EQ(Values(body_.weight().grad()), through_frozen);
  head_.Freeze();
  optimizer_.Step();
  EXPECT_NE(Weights(body_), body);
  EXPECT_EQ(Weights(head_), head);
}

TEST_F(FreezeTest, ACapturedStepFollowsFreezingWithAGraphForEachCase) {
  const auto step = Capture([&] { Train(); });
  step();
  for (int i = 0; i < 6; ++i) {
    const bool frozen = i % 2 == 0;
    frozen ? body_.weight().Freeze() : body_.weight().Unfreeze();
    const Floats before = Values(body_.weight().value());
    step();
    EXPECT_EQ(Values(body_.weight().value()) == before, frozen);
  }
  EXPECT_EQ(step.stats(), (CaptureStats{.entries = 2, .hits = 5, .misses = 2}));
}

TEST_F(FreezeTest, AFrozenParameterTakesNoHistory) {
  Train();
  body_.Freeze();
  const Record record;
  NDArray weight = body_.weight().value();
  EXPECT_THROW_WITH(weight += Sum(head_.weight().value()), InvalidArgument, "even if it is frozen");
}

TEST_F(FreezeTest, ZeroGradClearsFrozenGradientsToo) {
  Train();
  net_.Freeze();
  optimizer_.ZeroGrad();
  net_.Unfreeze();
  EXPECT_EQ(Values(body_.weight().grad()), Floats(20, 0));
}

TEST_F(FreezeTest, AnOptimizerOrAGroupThatIsAllFrozenDoesNothing) {
  Train();
  nn::Adam of_body(body_.Parameters());
  body_.Freeze();
  const Floats body = Weights(body_);
  const auto step = [&] {
    const Record record;
    CrossEntropy(net_(x_), labels_).Backward();
    NDArray norm = nn::ClipGradNorm(body_.Parameters(), 1);
    of_body.Step();
    return norm;
  };
  const auto captured = Capture(step);
  EXPECT_EQ(step().Item<float>(), 0);
  EXPECT_EQ(captured().Item<float>(), 0);
  EXPECT_EQ(Weights(body_), body);
  body_.Unfreeze();
  EXPECT_GT(captured().Item<float>(), 0);
  EXPECT_NE(Weights(body_), body);
}

TEST_F(FreezeTest, AChildOfAFrozenBlockIsFrozen) {
  net_.Freeze();
  EXPECT_TRUE(net_.Add(nn::Dense(2)).weight().frozen());
}

TEST_F(FreezeTest, ATrainingCallLeavesTheGradientOfAFrozenBatchNormAlone) {
  nn::BatchNorm norm;
  norm.Initialize(cpu_);
  x_.AttachGrad();
  const Record record;
  norm.Freeze();
  const NDArray frozen = norm(x_);
  norm.Unfreeze();
  norm(x_ * 10);
  frozen.Backward();
  EXPECT_THAT(Values(x_.grad()), ::testing::Each(::testing::FloatNear(1, 1e-4)));
}

TEST_F(FreezeTest, TheSummaryListsSeveralResults) {
  nn::Gru gru(2);
  gru.Initialize(cpu_);
  EXPECT_THAT(gru.Summary({Ones(cpu_, {5, 4, 3})}), HasSubstr("[5, 4, 2], [1, 4, 2]"));
}

TEST_F(FreezeTest, CannotHappenInsideATrace) {
  Train();
  EXPECT_THROW_WITH(Capture([&] { net_.Freeze(); })(), InvalidArgument, "Freeze");
  EXPECT_FALSE(net_.frozen());
}

TEST_F(FreezeTest, TheSummaryShowsResultsParametersAndWhatIsFrozen) {
  EXPECT_THAT(net_.Summary(), HasSubstr("7 parameters: 7 trained, 0 frozen; those of unknown"));
  body_.Freeze();
  net_.Hybridize();
  EXPECT_EQ(net_.Summary(x_),
            "block   result                                 parameters  count\n"
            "net     [8, 3]                                                  \n"
            "  body  [8, 4]  weight [4, 5] (frozen), bias [4] (frozen)     24\n"
            "  head  [8, 3]                    weight [3, 4], bias [3]     15\n"
            "39 parameters: 15 trained, 24 frozen\n");
}

}  // namespace
}  // namespace tally::testing
