#include <span>

#include "tally/graph/run/program.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;
using BorrowGuardsTest = RuntimeTest;

TEST_F(BorrowGuardsTest, ATemporaryIsNotDonated) {
  Floats mine = {1, 2, 3};
  const NDArray doubled = Borrow(cpu_, std::span(mine), {3}) * 2;
  EXPECT_THAT(Values(doubled), ElementsAre(2, 4, 6));
  EXPECT_THAT(mine, ElementsAre(1, 2, 3));
}

TEST_F(BorrowGuardsTest, ABackwardGraphDoesNotOverwriteWhatItAloneHolds) {
  Floats mine = {1, 2, 3};
  EXPECT_TRUE(internal::IsSoleOwner(FromSpan(cpu_, mine, {3})));
  EXPECT_FALSE(internal::IsSoleOwner(Borrow(cpu_, std::span(mine), {3})));
  const NDArray w = Leaf({1, 1, 1});
  const auto scale = Capture([](const NDArray& a, const NDArray& x) { return Tanh(a * 0) * x; });
  const Record record;
  const NDArray y = scale(w + 1, Borrow(cpu_, std::span(mine), {3}));
  Sum(y * 5).Backward();
  runtime_.WaitAll();
  EXPECT_THAT(mine, ElementsAre(1, 2, 3));
}

TEST_F(BorrowGuardsTest, ConstMemoryIsNeverWritten) {
  const Floats mine = {1, 2, 3};
  NDArray x = Borrow(cpu_, std::span(mine), {3}, nullptr, "table");
  const char* const refusal = "table is borrowed as read-only";
  EXPECT_THROW_WITH(x += 1, InvalidArgument, refusal);
  EXPECT_THROW_WITH(Slice(x, 0, 1, 2).CopyFrom(Vector({0})), InvalidArgument, refusal);
  const auto increment = Capture([](NDArray a) { a += 1; });
  increment(Vector({0, 0, 0}));
  EXPECT_THROW_WITH(increment(x), InvalidArgument, refusal);
  EXPECT_THROW_WITH(Capture([&] { x *= 2; })(), InvalidArgument, refusal);
  EXPECT_THAT(Values(x), ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace tally::testing
