#include <thread>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using TemporariesTest = RuntimeTest;

NDArray Blend(const NDArray& x, const NDArray& y, const NDArray& z) { return x * 2 + y * 3 + z; }

TEST_F(TemporariesTest, AnExpressionTakesTwoBuffersAndOneWhenCaptured) {
  constexpr size_t kBytes = 1 << 20;
  const NDArray x = RandomNormal(cpu_, {kBytes / sizeof(float)});
  const NDArray y = x + 1;
  const NDArray z = x - 1;
  const MemoryScope eager(cpu_);
  const NDArray expected = Blend(x, y, z);
  EXPECT_EQ(eager.peak_bytes(), 2 * kBytes);
  EXPECT_EQ(eager.growth_bytes(), kBytes);

  const MemoryScope captured(cpu_);
  const NDArray result = Capture(Blend)(x, y, z);
  EXPECT_EQ(captured.peak_bytes(), kBytes);
  EXPECT_THAT(Owners(captured.Escaped()), ::testing::ElementsAre("add/activation"));
  EXPECT_EQ(Values(result), Values(expected));
}

TEST_F(TemporariesTest, FusingChangesNoBitInAnyLayoutOrLength) {
  const auto long_chain = [](const NDArray& x, const NDArray& y, const NDArray& z) {
    NDArray value = x;
    for (int i = 0; i < 7; ++i) value = Tanh(value * y) - z / (2.0 + i) + value;
    return value;
  };
  for (const int64_t size : {0, 1, 31, 33, 300}) {
    const NDArray x = RandomNormal(cpu_, {size, size});
    const NDArray row = RandomNormal(cpu_, {size});
    EXPECT_EQ(Values(Capture(long_chain)(x, Transpose(x), row)),
              Values(long_chain(x, Transpose(x), row)));
  }
}

TEST_F(TemporariesTest, AFusedUpdateInPlaceReadsBeforeItWrites) {
  const NDArray x = Counting({2, 2});
  Capture([](NDArray& square) { square += Transpose(square) * 10; })(x);
  EXPECT_EQ(Values(x), (Floats{0, 21, 12, 33}));
}

TEST_F(TemporariesTest, FusingCrossesScopesButKeepsUsersNames) {
  const auto function = Capture([](const NDArray& x) {
    const NDArray named = Tanh(x * 2, "squashed");
    const NDArray shifted = named + 1;
    const ProfilerScope scope("head");
    return Relu(shifted - 3);
  });
  runtime_.profiler().Start();
  function(Ones(cpu_, {4}, "x"));
  std::vector<std::string> nodes;
  for (const OperatorTime& time : runtime_.profiler().OperatorTimes()) {
    nodes.push_back(time.scope + ":" + time.name + " " + time.op);
  }
  EXPECT_THAT(nodes, ::testing::UnorderedElementsAre(":x fill", ":squashed multiply_scalar+tanh",
                                                     "head:relu add_scalar+subtract_scalar+relu",
                                                     ":multiply_scalar fused", ":add_scalar fused",
                                                     "head:subtract_scalar fused"));
}

TEST_F(TemporariesTest, ScopesNestAndKeepTheirOwnPeaks) {
  Zeros(cpu_, {1 << 20});
  NDArray older = Zeros(cpu_, {256});
  const MemoryScope outer(cpu_);
  Zeros(cpu_, {1024});
  NDArray escaped;
  {
    const MemoryScope inner(cpu_);
    escaped = Zeros(cpu_, {16}, "escaped");
    EXPECT_EQ(inner.peak_bytes(), 64);
    checks::RequirePeakBelow(inner, 65);
    EXPECT_THROW_WITH(checks::RequirePeakBelow(inner, 64), Error, "peak is 64 bytes");
    EXPECT_THROW_WITH(checks::RequireNoGrowth(inner), Error, "grew by 64 bytes");
  }
  older = {};
  EXPECT_EQ(outer.peak_bytes(), 4096);
  EXPECT_EQ(outer.growth_bytes(), 64 - 1024);
  EXPECT_EQ(cpu_.memory().peak_bytes, 4 << 20);
  checks::RequireNoGrowth(outer);
  EXPECT_THROW_WITH(checks::RequireNothingEscapes(outer), Error, "escaped (data");
  escaped = {};
  checks::RequireNothingEscapes(outer);
}

TEST_F(TemporariesTest, ArraysMayBeDroppedOnAnyThreadWhileKernelsArePending) {
  const NDArray x = Ones(cpu_, {100'000});
  const MemoryScope scope(cpu_);
  LeakDetector detector(cpu_);
  for (int i = 0; i < 50; ++i) {
    const std::jthread dropper([doomed = x * i]() mutable { doomed = {}; });
    detector.Step();
    ASSERT_EQ(Sum(x + i).Item<float>(), 100'000 * (1 + i));
  }
  checks::RequireNothingEscapes(scope);
}

}  // namespace
}  // namespace tally::testing
