#include <array>
#include <span>

#include "tally/ndarray/runtime_state.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using SpansTest = RuntimeTest;
using BorrowTest = RuntimeTest;

TEST_F(SpansTest, CopyInAndOutWithNoTemporary) {
  std::array<int32_t, 4> values = {1, 2, 3, 4};
  const NDArray x = FromSpan(cpu_, std::span(values), {2, 2}, "x");
  values.fill(7);
  std::array<double, 4> wide{};
  CopyToSpan(Transpose(x, 0, 1), wide);
  EXPECT_THAT(wide, ElementsAre(1, 3, 2, 4));
  CopyFromSpan(Slice(x, 0, 1, 2), std::span(values).first(2));
  CopyToSpan(x, std::span(values));
  EXPECT_THAT(values, ElementsAre(1, 2, 7, 7));
  EXPECT_EQ(cpu_.memory().allocations, 1);
}

TEST_F(SpansTest, WriteThroughAViewAndCarryBools) {
  const NDArray x = Zeros(cpu_, {2, 2});
  CopyFromSpan(Transpose(x, 0, 1), Floats{1, 2, 3, 4});
  EXPECT_THAT(Values(x), ElementsAre(1, 3, 2, 4));
  std::array<bool, 2> flags{};
  CopyToSpan(FromSpan(cpu_, std::array{false, true}, {2}), flags);
  EXPECT_THAT(flags, ElementsAre(false, true));
}

TEST_F(SpansTest, RefuseWhatDoesNotFit) {
  const NDArray x = Leaf({1, 2}, "x");
  Floats three(3);
  const char* const count = "the span has 3 elements, but shape [2] holds 2";
  EXPECT_THROW_WITH(FromSpan(cpu_, three, {2}), InvalidArgument, count);
  EXPECT_THROW_WITH(CopyFromSpan(x, three), InvalidArgument, count);
  EXPECT_THROW_WITH(CopyToSpan(x, three), InvalidArgument, count);
  EXPECT_THROW_WITH(CopyFromSpan(x, std::vector<double>(2)), InvalidArgument,
                    "float64, but x holds float32");
  EXPECT_THROW_WITH(Capture([&] { CopyFromSpan(x, Floats(2)); })(), InvalidArgument, "only once");
  const Record record;
  EXPECT_THROW_WITH(CopyFromSpan(x, Floats(2)), InvalidArgument, "has a gradient attached");
  EXPECT_THAT(Values(x), ElementsAre(1, 2));
}

TEST_F(BorrowTest, ChangesShowOnBothSidesAndInReplays) {
  Floats mine = {0, 1, 2, 3};
  NDArray x = Borrow(cpu_, std::span(mine).subspan(1), {3});
  const auto sum = Capture([&] { return Sum(x); });
  EXPECT_EQ(sum().Item<float>(), 6);
  x += 1;
  runtime_.WaitAll();
  EXPECT_THAT(mine, ElementsAre(0, 2, 3, 4));
  mine[1] = 10;
  EXPECT_EQ(sum().Item<float>(), 17);
}

TEST_F(BorrowTest, ReleaseFollowsTheLastViewAndItsKernels) {
  internal::RuntimeParts parts;
  parts.executor = internal::MakeShuffledExecutor(1);  // It runs nothing until a thread waits.
  Runtime lazy({}, std::move(parts));
  Floats mine(4, 1);
  int releases = 0;
  NDArray view = Slice(Borrow(lazy.cpu(), std::span(mine), {4},
                              [&] {
                                ++releases;
                                mine.assign(4, -1);
                              }),
                       0, 0, 2);
  const NDArray doubled = view * 2;
  EXPECT_EQ(releases, 0);
  view = {};
  EXPECT_EQ(releases, 1);
  EXPECT_THAT(Values(doubled), ElementsAre(2, 2));
  EXPECT_THAT(Values(Ones(lazy.cpu(), {4})), Each(1));
  EXPECT_THAT(mine, Each(-1));
}

TEST_F(BorrowTest, HasARowButTakesNothingOfTheBudget) {
  Floats mine(1 << 12, 1);
  for (const bool dry : {false, true}) {
    Runtime runtime({.memory_budget = 1024, .dry_run = dry});
    {
      const NDArray x = Borrow(runtime.cpu(), std::span(mine), {1 << 12}, nullptr, "mine");
      const std::vector<Allocation> rows = runtime.profiler().Live(runtime.cpu());
      ASSERT_THAT(Owners(rows), ElementsAre("mine/data"));
      EXPECT_EQ(rows[0].requested_bytes, 4 << 12);
      EXPECT_EQ(rows[0].actual_bytes, 0);
      EXPECT_EQ(runtime.cpu().memory().reserved_bytes, 0);
      Ones(runtime.cpu(), {256});
      EXPECT_THAT(runtime.profiler().Table(runtime.cpu()), ::testing::HasSubstr("ones"));
      runtime.cpu().ReleaseCachedMemory();
    }
    EXPECT_THAT(runtime.profiler().Live(runtime.cpu()), IsEmpty());
  }
}

TEST_F(BorrowTest, OutlivesItsRuntime) {
  const Floats mine = {1, 2};
  bool released = false;
  NDArray x = Borrow(Runtime().cpu(), std::span(mine), {2}, [&] { released = true; });
  EXPECT_THAT(Values(x + 1), ElementsAre(2, 3));
  x = {};
  EXPECT_TRUE(released);
}

TEST_F(BorrowTest, ARefusalReleasesNothing) {
  Floats mine(3);
  const auto never = [] { ADD_FAILURE() << "released"; };
  EXPECT_THROW_WITH(Borrow(cpu_, std::span(mine), {2, 2}, never), InvalidArgument,
                    "has 3 elements");
  EXPECT_THROW_WITH(Capture([&] { return Borrow(cpu_, std::span(mine), {3}, never); })(),
                    InvalidArgument, "call it outside");
  EXPECT_THAT(Live(), IsEmpty());
}

}  // namespace
}  // namespace tally::testing
