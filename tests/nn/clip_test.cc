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
