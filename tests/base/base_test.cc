#include <algorithm>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tally/base/message.h"
#include "tally/base/shared_text.h"
#include "tally/base/small_vector.h"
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

TEST(SharedText, OutlivesItsSourceAndTheOtherCopies) {
  SharedText kept = SharedText::Static("static");
  EXPECT_EQ(kept.view(), "static");
  {
    const std::string source("with\0zero", 9);
    const SharedText first(source);
    SharedText second = first;
    kept = second;
    second = first;
    second = SharedText("other");
    EXPECT_EQ(kept.view().data(), first.view().data());
    EXPECT_EQ(second.view(), "other");
  }
  EXPECT_EQ(kept.view(), std::string("with\0zero", 9));
  kept = SharedText("");
  EXPECT_TRUE(kept.empty());
}

TEST(SmallVector, DoesWhatAVectorDoesOnBothSidesOfItsOwnRoom) {
  using Element = std::shared_ptr<int>;
  std::mt19937 random(1);
  SmallVector<Element, 3> small;
  std::vector<Element> plain;
  for (int step = 0; step < 2000; ++step) {
    const auto at = static_cast<ptrdiff_t>(random() % (plain.size() + 1));
    const auto fresh = std::make_shared<int>(step);
    const auto change = [&, choice = random() % 7]<typename Vector>(Vector& vector) {
      if (choice == 0) vector.insert(vector.begin() + at, fresh);
      if (choice == 1) vector.push_back(vector.empty() ? fresh : std::as_const(vector).front());
      if (choice == 2) vector.erase(vector.begin() + at / 2, vector.begin() + at);
      if (choice == 3) vector.resize(step % 9, fresh);
      if (choice == 4) vector = Vector(vector);
      if (choice == 5) {
        Vector taken = std::move(vector);
        vector = std::move(taken);
      }
      if (choice == 6) vector = Vector(vector.begin() + at, vector.end());
    };
    const std::vector<Element> before = plain;
    change(small);
    change(plain);
    ASSERT_TRUE(std::ranges::equal(small, plain)) << "step " << step;
    for (const Element& element : before) {
      const auto holders =
          std::ranges::count(before, element) + 2 * std::ranges::count(plain, element);
      ASSERT_EQ(element.use_count(), holders) << "step " << step;
    }
  }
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
