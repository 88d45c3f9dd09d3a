// What the operator table does not look at: allocations, names and very long sums.

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tally/tally.h"

namespace tally {
namespace {

class OperatorMemory : public ::testing::Test {
 protected:
  NDArray Leaf(const Shape& shape) const {
    NDArray leaf = Ones(cpu, shape);
    leaf.AttachGrad();
    leaf.grad();
    return leaf;
  }

  uint64_t AllocationsOf(const std::function<void()>& work) const {
    const uint64_t before = cpu.memory().allocations;
    work();
    return cpu.memory().allocations - before;
  }

  Runtime runtime;
  Device cpu = runtime.cpu();
};

TEST_F(OperatorMemory, ProductsAndSumsCopyNoTransposedView) {
  const NDArray matrix = Transpose(Ones(cpu, {8, 8}));
  const NDArray batch = Transpose(Ones(cpu, {3, 8, 8}));
  EXPECT_EQ(AllocationsOf([&] { MatMul(matrix, matrix); }), 1);
  EXPECT_EQ(AllocationsOf([&] { MatMul(batch, matrix); }), 1);
  EXPECT_EQ(AllocationsOf([&] { MatMul(matrix, batch); }), 1);
  EXPECT_EQ(AllocationsOf([&] { Linear(matrix, matrix); }), 1);
  EXPECT_EQ(AllocationsOf([&] { Sum(batch, {0, 2}); }), 1);
}

TEST_F(OperatorMemory, DenseWritesStraightIntoItsParametersGradients) {
  const NDArray head = Ones(cpu, {2, 4, 3});
  const NDArray bias = Leaf({3});
  const Record record;
  const NDArray y = Linear(Ones(cpu, {2, 4, 5}), Leaf({3, 5}), bias);
  EXPECT_EQ(AllocationsOf([&] { y.Backward(head); }), 0);
  EXPECT_THAT(bias.grad().ToVector<float>(), ::testing::Each(8));
}

TEST_F(OperatorMemory, AFrozenWeightKeepsNoInputAlive) {
  const NDArray x = Leaf({64, 64});
  const NDArray weight = Ones(cpu, {64, 64});
  const Record record;
  const size_t before = cpu.memory().live_bytes;
  const NDArray y = Linear(x + 1, weight);
  EXPECT_EQ(cpu.memory().live_bytes - before, sizeof(float) * 64 * 64);
}

TEST_F(OperatorMemory, DropoutKeepsOnlyItsKey) {
  const NDArray x = Leaf({64, 64});
  const Record record;
  const size_t before = cpu.memory().live_bytes;
  const NDArray y = ApplyDropout(x, 0.5);
  EXPECT_EQ(cpu.memory().live_bytes - before, sizeof(float) * 64 * 64 + 64);
}

TEST_F(OperatorMemory, ALossAllocatesOnlyItsScalar) {
  const NDArray x = Leaf({4, 3});
  const NDArray labels = Full(cpu, {4}, 0, DType::kInt64);
  const NDArray head = Ones(cpu, {});
  const NDArray target = Zeros(cpu, {4, 3});
  const Record record;
  EXPECT_EQ(AllocationsOf([&] { CrossEntropy(x, labels).Backward(head); }), 1);
  EXPECT_EQ(AllocationsOf([&] { BinaryCrossEntropy(x, target).Backward(head); }), 1);
  EXPECT_EQ(AllocationsOf([&] { MeanSquaredError(x, target).Backward(head); }), 1);
}

TEST_F(OperatorMemory, ACompositeIsNamedAsOneOperator) {
  const NDArray vector = Ones(cpu, {3});
  const NDArray matrix = Ones(cpu, {3, 3});
  EXPECT_EQ(MatMul(matrix, vector).name(), "matmul");
  EXPECT_EQ(Linear(vector, matrix).name(), "dense");
  EXPECT_EQ(Linear(vector, matrix, vector, "logits").name(), "logits");
  EXPECT_EQ(Softmax(matrix, 0).name(), "softmax");
  EXPECT_EQ(Sum(matrix, "total").name(), "total");
}

TEST(OperatorAccuracy, MillionsOfTermsLoseNoDigit) {
  Runtime runtime;
  constexpr int64_t kRows = 1'500'001;
  const NDArray x = Full(runtime.cpu(), {kRows, 2}, 0.1);
  EXPECT_FLOAT_EQ(Sum(x).Item<float>(), 0.2 * kRows);
  EXPECT_THAT(Mean(x, 0).ToVector<float>(), ::testing::Each(::testing::FloatEq(0.1F)));
  EXPECT_NEAR(MeanSquaredError(x, x * 2).Item<float>(), 0.01, 1e-8);
}

}  // namespace
}  // namespace tally
