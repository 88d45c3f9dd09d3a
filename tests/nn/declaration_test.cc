// What a block says of its members, and the values that they start with.

#include <cmath>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using DeclarationTest = RuntimeTest;

TEST_F(DeclarationTest, ADenseThatKnowsItsWidthHasTheSameValuesAtOnce) {
  nn::Dense told(4, {.in_features = 3});
  nn::Dense inferred(4);
  for (nn::Dense* dense : {&told, &inferred}) {
    Runtime runtime;
    dense->Initialize(runtime.cpu());
  }
  const Device device = told.weight().value().device();
  EXPECT_THROW_WITH(told(Zeros(device, {2, 5})), InvalidArgument, "has 5 features");
  inferred.weight().Materialize({4, 3}, nn::Uniform(-1 / std::sqrt(3.0), 1 / std::sqrt(3.0)));
  EXPECT_EQ(Values(told.weight().value()), Values(inferred.weight().value()));
  EXPECT_EQ(Weights(told).size(), 16);
  EXPECT_THROW_WITH(nn::Dense(4, {.in_features = 0}), InvalidArgument, "in_features is 0");
}

TEST_F(DeclarationTest, ABlockListsItsStateByKey) {
  nn::Sequential net;
  net.Add(nn::Dense(2));
  net.Add("norm", nn::BatchNorm());
  net.Initialize(cpu_);
  net(Ones(cpu_, {3, 2}));
  const std::vector<nn::NamedParameter> states = net.States();
  ASSERT_EQ(states.size(), 2);
  EXPECT_EQ(states[0].key, "norm.running_mean");
  EXPECT_EQ(states[1].key, "norm.running_var");
  EXPECT_EQ(Values(states[1].parameter.value()), (Floats{1, 1}));
}

TEST_F(DeclarationTest, AParametersSourceIsTheLineThatAddedItsLayer) {
  constexpr int kLine = __LINE__;
  struct Inner : nn::Block {
    Inner() : Block("inner") { AddChild("dense", nn::Dense(2, {.in_features = 2})); }
  };
  nn::Sequential net("net");
  net.Add(nn::TransformerLayer(4, 2));
  net.Add("head", nn::Dense(3));
  net.Initialize(cpu_);
  net(Ones(cpu_, {1, 2, 4}));
  net.Add("late", Inner());
  net.Initialize(cpu_);
  EXPECT_EQ(Live().size(), net.Parameters().size());
  for (const Allocation& row : Live()) {
    const int offset = row.scope == "net:late:dense" ? 2 : row.scope == "net:head" ? 6 : 5;
    EXPECT_EQ(row.source, "declaration_test.cc:" + std::to_string(kLine + offset)) << row;
  }
}

TEST_F(DeclarationTest, OrthogonalGivesOrthogonalRowsOrColumnsOfLengthGain) {
  for (const Shape& shape : {Shape{1, 1}, Shape{65, 65}, Shape{5, 2, 3, 3}, Shape{40, 7}}) {
    const nn::Parameter weight(cpu_, "weight", shape, nn::Orthogonal(2));
    NDArray rows = Reshape(weight.value(), {shape[0], -1});
    if (rows.shape()[0] > rows.shape()[1]) rows = Transpose(rows);
    const Floats products = Values(Linear(rows, rows));
    for (size_t i = 0; i < products.size(); ++i) {
      ASSERT_NEAR(products[i], i % (rows.shape()[0] + 1) == 0 ? 4 : 0, 1e-5) << shape;
    }
    EXPECT_THAT(Owners(Live()), ::testing::ElementsAre("weight/parameter"));
  }
  EXPECT_EQ(nn::Parameter(cpu_, "empty", {0, 3}, nn::Orthogonal()).value().shape(), Shape({0, 3}));
  EXPECT_THROW_WITH(nn::Parameter(cpu_, "bias", {3}, nn::Orthogonal()), InvalidArgument,
                    "two axes");
  EXPECT_THROW_WITH(nn::Orthogonal(INFINITY), InvalidArgument, "must be finite");
}

TEST_F(DeclarationTest, OrthogonalHasTheSameBitsOnAnyThreadsAndTheSamePeakDry) {
  const auto run = [](const RuntimeOptions& options) {
    Runtime runtime(options);
    const nn::Parameter weight(runtime.cpu(), "weight", {96, 1500}, nn::Orthogonal());
    return std::pair(options.dry_run ? Floats() : Values(weight.value()),
                     runtime.cpu().memory().peak_bytes);
  };
  const auto one = run({.threads = 1});
  EXPECT_TRUE(run({.threads = 3}) == one);
  EXPECT_EQ(run({.dry_run = true}).second, one.second);
}

}  // namespace
}  // namespace tally::testing
