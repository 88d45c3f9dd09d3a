// What a captured function may take, return and do.

#include <latch>
#include <thread>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using CaptureTest = RuntimeTest;

NDArray Twice(const NDArray& x) { return x * 2; }

TEST_F(CaptureTest, TakesEveryKindOfFunction) {
  const NDArray a = Vector({1, 2});
  const NDArray b = Vector({10, 20});
  EXPECT_EQ(Values(Capture(Twice)(a)), Floats({2, 4}));
  EXPECT_EQ(Values(Capture([&] { return a + b; })()), Floats({11, 22}));
  EXPECT_EQ(Values(Capture([](auto x, auto y) { return std::move(y) - std::move(x); })(a, b)),
            Floats({9, 18}));
  auto unique = [k = std::make_unique<int>(3)](NDArray& x) mutable { return x * ++*k; };
  EXPECT_EQ(Values(Capture(std::move(unique))(a)), Floats({4, 8}));
  const auto ends = Capture([](std::span<const NDArray> all) { return all.front() * all.back(); });
  EXPECT_EQ(Values(ends(a, a, b)), Floats({10, 40}));
  EXPECT_EQ(Values(ends(std::vector{b})), Floats({100, 400}));
  EXPECT_THROW_WITH(Capture(Twice)(a, b), InvalidArgument, "takes 1 arrays, but was given 2");
  EXPECT_THROW_WITH(Capture(Twice)(NDArray()), InvalidArgument, "holds no array");
}

TEST_F(CaptureTest, ReturnsTuplesVectorsOrNothing) {
  const NDArray a = Vector({1, 2});
  const auto [sum, twice] = Capture([](NDArray& x) { return std::tuple(Sum(x), x * 2); })(a);
  EXPECT_EQ(sum.Item<float>(), 3);
  EXPECT_EQ(Values(twice), Floats({2, 4}));
  EXPECT_EQ(Values(Capture([](NDArray& x) { return std::vector{x, x + 1}; })(a)[1]),
            Floats({2, 3}));
  const auto increment = Capture([](NDArray& x) { x += 1; });
  increment(a);
  increment(a);
  EXPECT_EQ(Values(a), Floats({3, 4}));
  const auto nothing = Capture([] {});
  nothing();
  EXPECT_EQ(nothing.stats().entries, 1);
}

TEST_F(CaptureTest, TakesViewsAndWritesThroughThem) {
  const NDArray matrix = Counting({2, 3});
  const auto twice = Capture(Twice);
  EXPECT_EQ(Values(twice(Slice(matrix, 1, 0, 1))), Floats({0, 6}));
  EXPECT_EQ(Values(twice(Slice(matrix, 1, 2, 3))), Floats({4, 10}));
  EXPECT_EQ(twice.stats().misses, 1);
  EXPECT_EQ(Values(twice(Counting({2, 1}))), Floats({0, 2}));
  EXPECT_EQ(Values(twice(Transpose(matrix))), Floats({0, 6, 2, 8, 4, 10}));
  Capture([](NDArray& x) { x *= -1; })(Slice(matrix, 1, 1, 2));
  EXPECT_EQ(Values(matrix), Floats({0, -1, 2, 3, -4, 5}));
}

TEST_F(CaptureTest, ArgumentsMayShareMemoryEvenIfOneIsChanged) {
  const NDArray a = Vector({1, 2, 3, 4});
  EXPECT_EQ(Values(Capture([](NDArray& x, NDArray& y) { return x + y; })(a, a)), Values(a * 2));
  const NDArray square = Counting({40, 40});
  const Floats expected = Values(square + Transpose(square));
  Capture([](NDArray& x, NDArray& y) { x += Transpose(y); })(square, square);
  EXPECT_EQ(Values(square), expected);
}

TEST_F(CaptureTest, ALeafThatIsPassedTwiceGetsBothGradients) {
  const auto differentiate = Capture([](NDArray& x, NDArray& y) {
    const Record record;
    Sum(x * 2 + y * 3).Backward();
  });
  const NDArray a = Leaf({1});
  const NDArray b = Leaf({1});
  differentiate(a, b);
  EXPECT_EQ(Values(b.grad()), Floats({3}));
  differentiate(b, a);
  EXPECT_EQ(Values(b.grad()), Floats({2}));
  differentiate(a, a);
  EXPECT_EQ(Values(a.grad()), Floats({5}));
}

TEST_F(CaptureTest, OutputsMayBeArgumentsParametersViewsOrRepeated) {
  const nn::Parameter weight(cpu_, "weight", {2}, nn::Constant(5));
  const auto function = Capture([&](const NDArray& x) {
    const NDArray y = x * weight.value();
    return std::vector{x, weight.value(), Slice(y, 0, 1, 2), y, y};
  });
  const NDArray x = Leaf({1, 2});
  const Record record;
  const std::vector<NDArray> out = function(x);
  function(Leaf({7, 7}));
  EXPECT_EQ(Values(out[2]), Floats({10}));
  Sum(out[0] + out[1] + out[2] + out[3] + out[4]).Backward();
  EXPECT_EQ(Values(x.grad()), Floats({11, 21}));
  EXPECT_EQ(Values(weight.grad()), Floats({3, 9}));
}

TEST_F(CaptureTest, GradientsFlowThroughARecordedArgument) {
  const auto square = Capture([](const NDArray& x) { return x * x; });
  const NDArray x = Leaf({1, 2});
  const Record record;
  Sum(square(square(x * 1))).Backward();
  EXPECT_EQ(Values(x.grad()), Floats({4, 32}));
  const NDArray product = x * x;
  EXPECT_THROW_WITH(Capture([](NDArray& y) { Sum(y).Backward(); })(product), InvalidArgument,
                    "cannot reach what was recorded before it");
  EXPECT_THROW_WITH(Capture([&] { return product * 2; })(), InvalidArgument, "recorded outside");
}

TEST_F(CaptureTest, AnUnusedOutputLeavesItsOwnLeavesAlone) {
  const auto heads = Capture([](NDArray& x, NDArray& y) { return std::pair(x * 2, y * 3); });
  const NDArray a = Leaf({1});
  const NDArray b = Leaf({1});
  const Record record;
  heads(a * 1, b * 1).second.Backward();
  heads(a * 1, b * 1).first.Backward();
  heads(a, b).first.Backward();
  EXPECT_EQ(Values(a.grad()), Floats({2}));
  EXPECT_EQ(Values(b.grad()), Floats({3}));
}

TEST_F(CaptureTest, BackwardAccumulatesAndRetains) {
  const NDArray x = Leaf({1, 2});
  const Record record;
  const NDArray y = Capture([](const NDArray& v) { return Relu(v * v) * v; })(x);
  y.Backward({.retain_graph = true});
  y.Backward({.accumulate = true});
  EXPECT_EQ(Values(x.grad()), Floats({6, 24}));
  EXPECT_THROW_WITH(y.Backward(), InvalidArgument, "an earlier Backward has released");
}

TEST_F(CaptureTest, BackwardNoticesThatASavedArrayHasChanged) {
  NDArray factor = Vector({3}, "factor");
  const Record record;
  const NDArray y = Capture([](NDArray& a, NDArray& b) { return a * b; })(Leaf({1}), factor);
  factor += 1;
  EXPECT_THROW_WITH(y.Backward(), InvalidArgument, "'factor', which has been changed in place");
}

TEST_F(CaptureTest, AnOutsideTotalGetsValuesButNoHistory) {
  const NDArray weight = Leaf({2});
  NDArray total = Zeros(cpu_, {});
  const auto add = Capture([&](const NDArray& x) {
    const Record record;
    total += Sum(x * weight);
  });
  for (const int64_t size : {1, 1, 3}) add(Ones(cpu_, {size}));
  EXPECT_EQ(total.Item<float>(), 10);
  EXPECT_THROW_WITH(total.Backward(), InvalidArgument, "was not recorded");
}

TEST_F(CaptureTest, EachReplayStartsFromTheConstantsOfTheTrace) {
  const auto function = Capture([&](const NDArray& x) { return Vector({1, 2}) += x; });
  const NDArray first = function(Vector({10, 10}));
  EXPECT_EQ(Values(function(Vector({20, 20}))), Floats({21, 22}));
  EXPECT_EQ(Values(first), Floats({11, 12}));
}

TEST_F(CaptureTest, ReadingWhileTracingSaysWhatToDo) {
  NDArray x = Vector({1});
  const auto peek = Capture([](NDArray& v) { Sum(v += 1, "total").Item<float>(); });
  EXPECT_THAT([&] { peek(x); }, ThrowsMessage<InvalidArgument>(AllOf(
                                    HasSubstr("total cannot be read"), HasSubstr("return the"))));
  EXPECT_EQ(Values(x), Floats({1}));
  EXPECT_EQ(peek.stats().entries, 0);
  EXPECT_THROW_WITH(Capture([&] { runtime_.Seed(1); })(), InvalidArgument, "only once");
}

TEST_F(CaptureTest, AnEscapedPlaceholderIsRefusedEverywhere) {
  NDArray escaped;
  Capture([&](const NDArray& x) { escaped = Tanh(x, "hidden"); })(Vector({1}));
  constexpr const char* kText = "hidden was made while tracing, at capture_test.cc";
  EXPECT_THROW_WITH(Values(escaped), InvalidArgument, kText);
  EXPECT_THROW_WITH(escaped + 1, InvalidArgument, kText);
  EXPECT_THROW_WITH(escaped.CopyFrom(Vector({1})), InvalidArgument, kText);
  EXPECT_THROW_WITH(Capture(Twice)(escaped), InvalidArgument, kText);
  EXPECT_THROW_WITH(Capture([&] { return escaped; })(), InvalidArgument, kText);
}

TEST_F(CaptureTest, AHistoryFromOutsideIsNeverSilentlyLost) {
  const Record record;
  NDArray outside = Tanh(Leaf({1}), "outside");
  constexpr const char* kText = "outside was recorded outside the captured function";
  EXPECT_THROW_WITH(Capture([&] { return outside * 2; })(), InvalidArgument, kText);
  EXPECT_THROW_WITH(Capture([&] { return outside; })(), InvalidArgument, kText);
}

TEST_F(CaptureTest, HostValuesFreezeAndCheckingNamesTheChange) {
  double scale = 2;
  bool squash = false;
  float offset = 0;
  const auto function = [&](const NDArray& x) {
    const ProfilerScope scope("block");
    const NDArray y = x * scale + Vector({offset}, "offset");
    return squash ? Tanh(y, "squashed") : y;
  };
  const auto frozen = Capture(function);
  const auto checked = Capture(function, {.check = true});
  const NDArray x = Vector({1});
  frozen(x);
  checked(x);
  scale = 3;
  EXPECT_EQ(Values(frozen(x)), Floats({2}));
  EXPECT_THAT([&] { checked(x); },
              ThrowsMessage<InvalidArgument>(AllOf(HasSubstr("block"), HasSubstr("capture_test.cc"),
                                                   HasSubstr("had 2, and now has 3"))));
  scale = 2;
  squash = true;
  EXPECT_THROW_WITH(checked(x), InvalidArgument, "block:squashed (tanh)");
  squash = false;
  offset = 1;
  EXPECT_THROW_WITH(checked(x), InvalidArgument, "other values, for block:offset");
  offset = 0;
  EXPECT_EQ(Values(checked(x)), Floats({2}));
}

TEST_F(CaptureTest, ThreadsThatTraceAtOnceLeaveOneGraph) {
  std::latch both_tracing(2);
  const auto function = Capture([&](const NDArray& x) {
    both_tracing.arrive_and_wait();
    return x + 1;
  });
  const auto call = [&] { EXPECT_EQ(function(Ones(cpu_, {})).Item<float>(), 2); };
  std::jthread other(call);
  call();
  other.join();
  EXPECT_EQ(function.stats().entries, 1);
}

TEST_F(CaptureTest, ThreadsShareOneFunction) {
  const auto function = Capture([](const NDArray& x) { return Sum((x + 1) * (x + 2)); });
  const auto work = [&](int value) {
    for (int64_t i = 0; i < 200; ++i) {
      const int64_t size = 1 + i % 5 * 500;
      EXPECT_EQ(function(Full(cpu_, {size}, value)).Item<float>(),
                size * (value + 1) * (value + 2));
    }
  };
  std::jthread other(work, 1);
  work(2);
  other.join();
  EXPECT_EQ(function.stats().entries, 5);
}

}  // namespace
}  // namespace tally::testing
