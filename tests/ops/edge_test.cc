// What the operator table cannot express: gradients at kinks, and changes in place.

#include <cmath>

#include "tally/ops/common/broadcast.h"
#include "tests/ops/set_rows_checks.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

class OperatorEdges : public RuntimeTest {
 protected:
  Floats SlopesAt(std::initializer_list<float> values, NDArray (*function)(const NDArray&)) {
    const NDArray x = Leaf(values);
    const Record record;
    Sum(function(x)).Backward();
    return Values(x.grad());
  }
};

TEST_F(OperatorEdges, BinaryCrossEntropyOfAnInfiniteLogitIsItsLimit) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    // The loss and its slope, as a mean of 37 copies, which fill vectors and leave a remainder.
    const auto at = [&](float logit, float target) {
      NDArray logits = Full(cpu_, {37}, logit, dtype);
      logits.AttachGrad();
      const Record record;
      const NDArray loss = BinaryCrossEntropy(logits, Full(cpu_, {37}, target, dtype));
      loss.Backward();
      return Floats{loss.Item<float>(), Sum(logits.grad()).Item<float>()};
    };
    const auto are = [](float loss, float slope) {
      return ::testing::Pointwise(::testing::NanSensitiveFloatNear(1e-5), Floats{loss, slope});
    };
    EXPECT_THAT(at(-INFINITY, 0), are(0, 0));
    EXPECT_THAT(at(INFINITY, 1), are(0, 0));
    EXPECT_THAT(at(-INFINITY, 1), are(INFINITY, -1));
    EXPECT_THAT(at(INFINITY, 0), are(INFINITY, 1));
    EXPECT_THAT(at(-INFINITY, 0.25), are(INFINITY, -0.25));
    EXPECT_THAT(at(INFINITY, 0.25), are(INFINITY, 0.75));
    EXPECT_THAT(at(INFINITY, NAN), are(NAN, NAN));
    EXPECT_THAT(at(NAN, 0), are(NAN, NAN));
  }
}

// The expected values are those of PyTorch 2.14.
TEST_F(OperatorEdges, GradientsAtKinksArePyTorchs) {
  using X = const NDArray&;
  EXPECT_EQ(SlopesAt({0, 1, 0.5, NAN, 2}, [](X x) { return Clip(x, 0, 1); }),
            (Floats{0, 0, 1, 0, 0}));
  EXPECT_EQ(SlopesAt({0, NAN}, [](X x) { return Abs(x); }), (Floats{0, 0}));
  EXPECT_EQ(SlopesAt({1, NAN, 0}, [](X x) { return Maximum(x, 1); }), (Floats{0.5, 1, 0}));
  EXPECT_EQ(SlopesAt({0, NAN}, [](X x) { return LeakyRelu(x, 0.1); }), (Floats{0.1, 0.1}));
  EXPECT_EQ(SlopesAt({0, 1, -1}, [](X x) { return Pow(0, x); }), (Floats{0, 0, -INFINITY}));
  EXPECT_EQ(SlopesAt({0, NAN}, [](X x) { return Pow(x, 0); }), (Floats{0, 0}));
  EXPECT_EQ(SlopesAt({2, 2, 1, 2, 2}, [](X x) { return Max(x); }),
            (Floats{0.25, 0.25, 0, 0.25, 0.25}));
}

TEST_F(OperatorEdges, ABatchOfOnlyIgnoredLabelsHasNoMeanAndNoGradient) {
  NDArray logits = Counting({2, 2});
  logits.AttachGrad();
  const Record record;
  const NDArray loss =
      CrossEntropy(logits, Full(cpu_, {2}, -100, DType::kInt64), {.ignored_label = -100});
  loss.Backward();
  EXPECT_TRUE(std::isnan(loss.Item<float>()));
  EXPECT_EQ(Values(logits.grad()), Floats(4, 0));
}

TEST_F(OperatorEdges, SetRowsKeepsItsTargetAfterABadIndex) {
  CheckSetRowsKeepsItsTargetAfterABadIndex(runtime_, cpu_);
}

TEST_F(OperatorEdges, NothingWritesToElementsThatOverlap) {
  const NDArray row = Vector({1, 2});
  NDArray rows = BroadcastTo(row, {3, 2}, {});
  const char* const message = "its target [3, 2] is broadcast along axis 0";
  EXPECT_THROW_WITH(rows += 1, InvalidArgument, message);
  EXPECT_THROW_WITH(rows.CopyFrom(Counting({3, 2})), InvalidArgument, message);
  EXPECT_THROW_WITH(SetRows(rows, Full(cpu_, {1}, 0, DType::kInt64), Counting({1, 2})),
                    InvalidArgument, message);
  EXPECT_EQ(Values(row), Floats({1, 2}));
}

TEST_F(OperatorEdges, SetRowsMayReadItsOwnTarget) {
  const NDArray x = Counting({3});
  SetRows(x, FromVector<int64_t>(cpu_, {2, 0, 1}, {3}), x);
  EXPECT_EQ(Values(x), (Floats{1, 2, 0}));
}

TEST_F(OperatorEdges, SetRowsNeverGivesAWrongGradient) {
  const NDArray weight = Leaf({1, 2}, "weight");
  const NDArray buffer = Vector({3, 4});
  const NDArray slots = FromVector<int64_t>(cpu_, {1, 0}, {2});
  const Record record;
  EXPECT_THROW_WITH(SetRows(buffer, slots, weight), InvalidArgument, "weight is being recorded");
  EXPECT_THROW_WITH(SetRows(weight, slots, buffer), InvalidArgument, "weight is being recorded");
  const NDArray loss = Sum(weight * buffer);
  SetRows(buffer, slots, weight.Detach());
  EXPECT_EQ(Values(buffer), (Floats{2, 1}));
  EXPECT_THROW_WITH(loss.Backward(), Error, "in place");
}

TEST_F(OperatorEdges, LayersOfferTheRarerActivations) {
  const NDArray x = Vector({-2, 1});
  const auto activated = [&](nn::Act kind) {
    nn::Activation layer(kind);
    layer.Initialize(cpu_);
    return Values(layer(x));
  };
  EXPECT_EQ(activated(nn::Act::kLeakyRelu), (Floats{-0.02, 1}));
  EXPECT_EQ(activated(nn::Act::kGeluTanh), Values(GeluTanh(x)));
  EXPECT_EQ(activated(nn::Act::kSilu), Values(Silu(x)));
}

}  // namespace
}  // namespace tally::testing
