// When a gradient takes memory and gives it back, and what ZeroGrad discards.

#include <cmath>
#include <functional>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

// Two weights of 1, of which a step may reach either. The parameter says whether calls are
// captured.
class GradientMemoryTest : public RuntimeTest, public ::testing::WithParamInterface<bool> {
 protected:
  std::function<void()> Maybe(const std::function<void()>& code) {
    if (!GetParam()) return code;
    return Capture(code);
  }

  static void Reach(const nn::Parameter& parameter, float gradient = 1) {
    const Record record;
    Sum(parameter.value() * gradient).Backward();
  }

  int Gradients() {
    return static_cast<int>(std::ranges::count(Live(), Role::kGradient, &Allocation::role));
  }

  const nn::Parameter a_{cpu_, "a", {1}, nn::Constant(1)};
  const nn::Parameter b_{cpu_, "b", {1}, nn::Constant(1)};
  const std::vector<nn::NamedParameter> both_ = {{"a", a_}, {"b", b_}};
  nn::Sgd sgd_{both_, {.learning_rate = 0.25, .momentum = 0.5}};
};

INSTANTIATE_TEST_SUITE_P(EagerAndCaptured, GradientMemoryTest, ::testing::Bool());

TEST_P(GradientMemoryTest, BeginsAtTheFirstUse) {
  Maybe([&] { Sum(a_.value() * b_.value()); })();
  EXPECT_EQ(Gradients(), 0);
  Maybe([&] { Reach(a_); })();
  EXPECT_EQ(Gradients(), 1);
  EXPECT_EQ(Values(b_.grad()), Floats{0});
  EXPECT_EQ(Gradients(), 2);
}

TEST_P(GradientMemoryTest, ALeafThatIsOnlyAnArgumentTakesNone) {
  const NDArray leaf = Leaf({1, 2});
  const auto twice = [](const NDArray& x) { return x * 2; };
  EXPECT_EQ(Values(GetParam() ? Capture(twice)(leaf) : twice(leaf)), (Floats{2, 4}));
  EXPECT_EQ(Gradients(), 0);
}

TEST_P(GradientMemoryTest, FreezeGivesBackWhatAStepHasConsumed) {
  const auto step = Maybe([&] {
    Reach(a_);
    sgd_.Step();
  });
  step();
  a_.Freeze();
  EXPECT_EQ(Gradients(), 0);
  a_.Unfreeze();
  step();
  EXPECT_EQ(Values(a_.grad()), Floats{1});
  EXPECT_EQ(Values(a_.value()), Floats{0.375});
}

TEST_P(GradientMemoryTest, NoResultTakesTheMemoryOfAReleasedGradient) {
  Reach(a_, 3);
  sgd_.Step();
  NDArray gradient = a_.grad();
  a_.Freeze();
  const NDArray twice = std::move(gradient) * 2;
  a_.Unfreeze();
  Maybe([&] { Reach(a_, 100); })();
  EXPECT_EQ(Values(twice), Floats{6});
}

TEST_P(GradientMemoryTest, FreezeKeepsWhatAStepHasYetToUse) {
  Reach(a_);
  a_.Freeze();
  EXPECT_EQ(Gradients(), 1);
  a_.Unfreeze();
  Maybe([&] { sgd_.Step(); })();
  EXPECT_EQ(Values(a_.value()), Floats{0.75});
}

TEST_P(GradientMemoryTest, ZeroGradGivesBackThatOfAFrozenParameter) {
  b_.grad();
  const auto zero = Maybe([&] { sgd_.ZeroGrad(); });
  for (int round = 0; round < 3; ++round) {
    Reach(a_);
    a_.Freeze();
    for (int call = 0; call < 2; ++call) {
      zero();
      EXPECT_EQ(Gradients(), 1);
    }
    a_.Unfreeze();
  }
}

TEST_P(GradientMemoryTest, AHandleFromBeforeFreezeStaysTheGradient) {
  const NDArray handle = a_.grad();
  const auto reach = Maybe([&] { Reach(a_, 3); });
  a_.Freeze();
  a_.Unfreeze();
  reach();
  EXPECT_EQ(Values(handle), Floats{3});
  EXPECT_EQ(Gradients(), 1);
}

TEST_P(GradientMemoryTest, AWeightUsedThroughItsTransposeTakesNoTemporary) {
  const nn::Parameter weight(cpu_, "weight", {512, 64}, nn::Normal());
  const NDArray x = RandomNormal(cpu_, {1, 2, 64});
  const auto gradient_of = [&](const auto& product) {
    Maybe([&] {
      const Record record;
      Sum(Tanh(product() + product())).Backward();
    })();
    return Values(weight.grad());
  };
  const Floats expected = gradient_of([&] { return Linear(x, weight.value()); });
  const MemoryScope scope(cpu_);
  EXPECT_EQ(gradient_of([&] { return MatMul(x, Transpose(weight.value())); }), expected);
  EXPECT_LT(scope.peak_bytes(), size_t{512} * 64 * sizeof(float));
}

TEST_P(GradientMemoryTest, AStepSkipsWhatZeroGradHasDiscarded) {
  const auto train_b = Maybe([&] {
    Reach(b_);
    nn::ClipGradNorm(both_, 10);
    sgd_.Step();
  });
  Reach(a_);
  sgd_.Step();
  for (int round = 0; round < 2; ++round) {
    Reach(a_, NAN);
    sgd_.ZeroGrad();
    train_b();
    EXPECT_EQ(Values(a_.value()), Floats{0.75});
  }
  Reach(a_);
  train_b();
  EXPECT_EQ(Values(a_.value()), Floats{0.375});
}

TEST_P(GradientMemoryTest, AStepWithAllDiscardedDoesNothingOnce) {
  Reach(a_);
  sgd_.Step();
  Reach(a_, NAN);
  Maybe([&] { sgd_.ZeroGrad(); })();
  EXPECT_EQ(Values(nn::ClipGradNorm(both_, 1)), Floats{0});
  nn::ClipGradValue(both_, 1);
  const auto step = Maybe([&] { sgd_.Step(); });
  step();
  EXPECT_EQ(Values(a_.value()), Floats{0.75});
  EXPECT_THROW_WITH(step(), InvalidArgument, "no Backward has reached");
}

TEST_P(GradientMemoryTest, AGradientWrittenInPlaceAfterZeroGradIsUsed) {
  const auto write_and_step = [&](NDArray gradient) {
    gradient += 2;
    sgd_.Step();
  };
  const auto captured = Capture(write_and_step);
  Reach(a_);
  sgd_.ZeroGrad();
  GetParam() ? captured(a_.grad()) : write_and_step(a_.grad());
  EXPECT_EQ(Values(a_.value()), Floats{0.5});
}

}  // namespace
}  // namespace tally::testing
