#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;

class ClipTest : public RuntimeTest {
 protected:
  // The gradients become `scale` times [3, -4] and [12], whose joint norm is 13.
  void Backward(const NDArray& scale) {
    const Record record;
    ((Sum(a_.value() * weights_) + Sum(b_.value() * 12)) * scale).Backward();
  }

  nn::Parameter a_{cpu_, "a", {2}, nn::Constant(0)};
  nn::Parameter b_{cpu_, "b", {1}, nn::Constant(0)};
  nn::Parameter unused_{cpu_, "unused", {1}, nn::Constant(0)};
  std::vector<nn::NamedParameter> all_ = {{"a", a_}, {"b", b_}, {"a2", a_}, {"unused", unused_}};
  NDArray weights_ = Vector({3, -4});
};

TEST_F(ClipTest, ScalesOnlyALongGradientEagerAndCaptured) {
  unused_.grad().CopyFrom(Vector({100}));
  const auto clip = [&](const NDArray& scale) {
    Backward(scale);
    return nn::ClipGradNorm(all_, 26);
  };
  for (const std::function<NDArray(const NDArray&)>& step :
       {std::function(clip), std::function<NDArray(const NDArray&)>(Capture(clip))}) {
    EXPECT_FLOAT_EQ(step(Full(cpu_, {}, 1)).Item<float>(), 13);
    EXPECT_THAT(Values(a_.grad()), ElementsAre(3, -4));
    EXPECT_FLOAT_EQ(step(Full(cpu_, {}, 10)).Item<float>(), 130);
    EXPECT_THAT(Values(a_.grad()), ElementsAre(FloatNear(6, 1e-5), FloatNear(-8, 1e-5)));
    EXPECT_THAT(Values(b_.grad()), ElementsAre(FloatNear(24, 1e-5)));
  }
}

TEST_F(ClipTest, MeasuresGradientsWhoseSquaresAreBeyondFloat32) {
  Backward(Full(cpu_, {}, 1e-30));
  EXPECT_FLOAT_EQ(nn::ClipGradNorm(all_, 1e-20).Item<float>(), 13e-30F);
  EXPECT_THAT(Values(b_.grad()), ElementsAre(12 * 1e-30F));
  Backward(Full(cpu_, {}, 2e37));
  EXPECT_FLOAT_EQ(nn::ClipGradNorm(all_, 0.013).Item<float>(), 26e37F);
  EXPECT_THAT(Values(a_.grad()), ElementsAre(FloatNear(0.003, 1e-9), FloatNear(-0.004, 1e-9)));
}

TEST_F(ClipTest, CopiesNoGradient) {
  const nn::Parameter large(cpu_, "large", {1 << 16}, nn::Constant(0));
  const Record record;
  Sum(large.value()).Backward();
  const size_t peak = cpu_.memory().peak_bytes;
  nn::ClipGradNorm({{"large", large}}, 128);
  nn::ClipGradValue({{"large", large}}, 0.25);
  EXPECT_LT(cpu_.memory().peak_bytes, peak + 1024);
  EXPECT_THAT(Values(large.grad()), ::testing::Each(0.25));
}

TEST_F(ClipTest, ClipsValues) {
  Backward(Full(cpu_, {}, 1));
  nn::ClipGradValue(all_, 3.5);
  EXPECT_THAT(Values(a_.grad()), ElementsAre(3, -3.5));
  EXPECT_THAT(Values(b_.grad()), ElementsAre(3.5));
}

TEST_F(ClipTest, NeedsGradientsAndAPositiveLimit) {
  EXPECT_THROW_WITH(nn::ClipGradNorm(all_, 1), InvalidArgument, "between Backward and Step");
  EXPECT_THROW_WITH(nn::ClipGradValue(all_, -1), InvalidArgument, "the limit is -1");
}

}  // namespace
}  // namespace tally::testing
