#include "tally/base/message.h"
#include "tally/base/tensor_spec.h"
#include "tests/support/runtime_test.h"

namespace tally::internal {
namespace {

TEST(Shape, CountsAxesFromEitherEnd) {
  const Shape shape{2, 3, 4};
  EXPECT_EQ(shape[0], 2);
  EXPECT_EQ(shape[-1], 4);
  EXPECT_EQ(shape.num_elements(), 24);
  EXPECT_EQ(Shape().num_elements(), 1);
  EXPECT_THROW_WITH(shape[3], InvalidArgument, "shape [2, 3, 4] has no axis 3");
  EXPECT_THROW_WITH(shape[-4], InvalidArgument, "no axis -4");
}

TEST(Shape, RefusesWhatCannotBeAddressed) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_THROW_WITH(Shape({2, -3}), InvalidArgument, "negative");
  EXPECT_THROW_WITH(Shape({kHuge, kHuge}), InvalidArgument, "2^56");
  EXPECT_THROW_WITH(Shape({0, kHuge, kHuge}), InvalidArgument, "2^56");
  EXPECT_THROW_WITH(Shape({1, 1, 1, 1, 1, 1, 1, 1, 1}), InvalidArgument, "more than 8 axes");
}

TEST(TensorSpec, CompactingKeepsTheOrderOfAxes) {
  const TensorSpec sliced_transpose{.shape = {3, 2}, .strides = {1, 10}};
  EXPECT_FALSE(sliced_transpose.IsDense());
  EXPECT_EQ(sliced_transpose.ExtentBytes(), 13 * sizeof(float));
  const TensorSpec compact = sliced_transpose.Compacted();
  EXPECT_EQ(compact.strides, (Strides{1, 3}));
  EXPECT_TRUE(compact.IsDense());
  EXPECT_FALSE(compact.IsRowMajor());
}

TEST(TensorSpec, ABroadcastIsNotDenseAndCompactsToRowMajor) {
  const TensorSpec broadcast{.shape = {4, 3}, .strides = {0, 1}};
  EXPECT_FALSE(broadcast.IsDense());
  EXPECT_TRUE(broadcast.Compacted().IsRowMajor());
}

TEST(FormatBytes, PicksAReadableUnit) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(1536), "1.50 KiB");
  EXPECT_EQ(FormatBytes(10239), "10.0 KiB");
  EXPECT_EQ(FormatBytes(102399), "100 KiB");
  EXPECT_EQ(FormatBytes((1 << 20) - 1), "1.00 MiB");
  EXPECT_EQ(FormatBytes(SIZE_MAX), "16.0 EiB");
}

}  // namespace
}  // namespace tally::internal
