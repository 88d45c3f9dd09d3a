#include "tally/base/message.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using internal::Message;
using NDArrayTest = RuntimeTest;

template <typename T>
void ExpectRoundTrip(const Device& device, const std::vector<T>& values, DType dtype) {
  const NDArray array = FromVector(device, values, {2});
  EXPECT_EQ(array.dtype(), dtype);
  EXPECT_EQ(array.Clone().ToVector<T>(), values);
}

TEST_F(NDArrayTest, HoldsEachType) {
  ExpectRoundTrip<float>(cpu_, {1.5F, -2}, DType::kFloat32);
  ExpectRoundTrip<double>(cpu_, {1e300, 0.1}, DType::kFloat64);
  ExpectRoundTrip<int32_t>(cpu_, {INT32_MIN, 7}, DType::kInt32);
  ExpectRoundTrip<int64_t>(cpu_, {INT64_MAX, -1}, DType::kInt64);
  ExpectRoundTrip<uint8_t>(cpu_, {255, 0}, DType::kUInt8);
  ExpectRoundTrip<bool>(cpu_, {true, false}, DType::kBool);
}

TEST_F(NDArrayTest, ReadsAsAnotherTypeOnlyIfTheValuesFit) {
  const NDArray integers = FromVector<int64_t>(cpu_, {3, 300}, {2}, "counts");
  EXPECT_EQ(integers.ToVector<int32_t>(), (std::vector{3, 300}));
  EXPECT_EQ(integers.ToVector<float>(), (Floats{3, 300}));
  EXPECT_THROW_WITH(integers.ToVector<uint8_t>(), InvalidArgument, "counts holds 300");
  EXPECT_THROW_WITH(Vector({0.5F}).Item<int32_t>(), InvalidArgument, "Cast it first");
  EXPECT_THROW_WITH(integers.Item<int64_t>(), InvalidArgument, "shape [2]");
}

TEST_F(NDArrayTest, ScalarsAndEmptyArraysAreArrays) {
  EXPECT_EQ((Ones(cpu_, {}) + 2).Item<float>(), 3);
  const NDArray empty = Zeros(cpu_, {0, 3}) + Ones(cpu_, {3});
  EXPECT_EQ(empty.shape(), (Shape{0, 3}));
  EXPECT_EQ(Values(empty), Floats{});
}

TEST_F(NDArrayTest, BadHandlesAndSizesThrow) {
  EXPECT_THROW_WITH(NDArray().shape(), InvalidArgument, "holds no array");
  EXPECT_THROW_WITH(Relu(NDArray()), InvalidArgument, "holds no array");
  EXPECT_THROW_WITH(Zeros(cpu_, {-1, 2}), InvalidArgument, "negative");
  EXPECT_THROW_WITH(FromVector<float>(cpu_, {1, 2}, {3}), InvalidArgument, "2 values");
  EXPECT_THROW_WITH(Runtime({.threads = -1}), InvalidArgument, "threads is -1");
  EXPECT_THROW_WITH(Full(cpu_, {}, 0x1p53, DType::kInt64), InvalidArgument, "too large");
  Runtime other;
  EXPECT_THROW_WITH(Ones(cpu_, {1}) + Ones(other.cpu(), {1}), InvalidArgument, "Runtimes");
}

TEST_F(NDArrayTest, ViewsShareMemoryWithTheirBase) {
  const NDArray base = Counting({2, 3});
  const uint64_t allocations = cpu_.memory().allocations;
  NDArray column = Slice(base, 1, 1, 2);
  column += 10;
  NDArray flat = Reshape(base, {-1});
  flat *= 2;
  EXPECT_EQ(Values(Transpose(base)), (Floats{0, 6, 22, 28, 4, 10}));
  EXPECT_EQ(cpu_.memory().allocations, allocations);
}

TEST_F(NDArrayTest, InPlaceUpdatesBroadcastButNeverGrow) {
  NDArray x = Counting({2, 2});
  x -= Vector({1, 2});
  x /= Full(cpu_, {}, 0.5);
  EXPECT_EQ(Values(x), (Floats{-2, -2, 2, 2}));
  Slice(x, 0, -1, 2).CopyFrom(Vector({7}));
  EXPECT_EQ(Values(x), (Floats{-2, -2, 7, 7}));
  NDArray row = Vector({1, 2}, "row");
  EXPECT_THROW_WITH(row += x, InvalidArgument, "[2, 2] does not fit into row [2]");
  EXPECT_THROW_WITH(row.CopyFrom(Full(cpu_, {2}, 1, DType::kInt32)), InvalidArgument, "int32");
}

TEST_F(NDArrayTest, OverlappingOperandsAreReadBeforeTheyAreWritten) {
  NDArray square = Counting({2, 2});
  square += Transpose(square);
  EXPECT_EQ(Values(square), (Floats{0, 3, 3, 6}));
  const NDArray line = Counting({100});
  Slice(line, 0, 1, 100).CopyFrom(Slice(line, 0, 0, 99));
  EXPECT_EQ(Values(Slice(line, 0, 97, 100)), (Floats{96, 97, 98}));
}

TEST_F(NDArrayTest, TemporariesAreOverwrittenAndNamedArraysAreNot) {
  const NDArray x = Ones(cpu_, {1024});
  const size_t one = cpu_.memory().live_bytes;
  const NDArray result = x * 2 + x * 3 + x;
  EXPECT_EQ(cpu_.memory().peak_bytes, 3 * one);
  EXPECT_EQ(cpu_.memory().live_bytes, 2 * one);
  EXPECT_EQ(Values(result), Floats(1024, 6));
  EXPECT_EQ(Values(Reshape(x, {32, 32}) + 1), Floats(1024, 2));
  EXPECT_EQ(Values(x), Floats(1024, 1));
}

TEST_F(NDArrayTest, PrintsLikeNumPy) {
  EXPECT_EQ(Message(Full(cpu_, {}, 0.25)), "0.25 float32 [] on cpu");
  EXPECT_EQ(Message(Counting({2, 2}) * 5), "[[ 0,  5],\n [10, 15]] float32 [2, 2] on cpu");
  EXPECT_EQ(Message(Counting({2000})), "[0, 1, 2, ..., 1997, 1998, 1999] float32 [2000] on cpu");
  EXPECT_EQ(Message(Full(cpu_, {1}, 1, DType::kBool)), "[true] bool [1] on cpu");
  EXPECT_EQ(Message(Zeros(cpu_, {0, 2})), "[] float32 [0, 2] on cpu");
}

TEST_F(NDArrayTest, AFailureFollowsTheValuesUntilTheyAreOverwritten) {
  NDArray failed = CrossEntropy(Zeros(cpu_, {1, 2}), FromVector<int64_t>(cpu_, {5}, {1})) + 1;
  const NDArray dependant = failed * 2;
  EXPECT_THROW(failed.Item<float>(), InvalidArgument);
  EXPECT_THROW(failed.Item<float>(), InvalidArgument);
  EXPECT_THROW(dependant.Item<float>(), InvalidArgument);
  EXPECT_THROW(runtime_.WaitAll(), InvalidArgument);
  runtime_.WaitAll();
  failed.CopyFrom(Ones(cpu_, {}));
  EXPECT_EQ(failed.Item<float>(), 1);
}

TEST(WithoutAGpu, TheCountIsZeroAndGpuSaysWhy) {
  if (Runtime::GpuCount() > 0) GTEST_SKIP() << "There is a GPU";
  EXPECT_THROW_WITH(Runtime().gpu(), Error, "there is no gpu0, because ");
}

TEST(Runtime, ArraysOutliveIt) {
  NDArray survivor;
  {
    Runtime runtime;
    survivor = Ones(runtime.cpu(), {1000, 100}) * 2;
  }
  EXPECT_EQ(Sum(survivor + 1).Item<float>(), 300000);
}

}  // namespace
}  // namespace tally::testing
