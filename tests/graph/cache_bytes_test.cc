// The host memory of cached graphs.

#include "tally/profiler/outside_pool.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

size_t GraphBytes() { return internal::OutsidePool::Total(internal::OutsidePool::kGraphs); }

constexpr int kUnrolledCalls = 400;

// Half of the calls are the backward pass.
NDArray Unrolled(const NDArray& x) {
  NDArray first = x * 1;
  first.AttachGrad();
  const Record record;
  NDArray state = first;
  for (int call = 0; call < kUnrolledCalls; call += 4) state = Softmax(MatMul(state, x));
  state.Backward();
  return first.grad();
}

TEST(GraphCacheBytes, ACallOfAnUnrolledLoopTakesLittle) {
  Runtime runtime({.dry_run = true});
  const size_t before = GraphBytes();
  {
    const auto function = Capture(Unrolled);
    function(Ones(runtime.cpu(), {4, 4}));
    EXPECT_GT(GraphBytes() - before, 50 * kUnrolledCalls);
    EXPECT_LT(GraphBytes() - before, 200 * kUnrolledCalls);
  }
  EXPECT_EQ(GraphBytes(), before);
}

TEST(GraphCacheBytes, AllFunctionsShareTheLimitAndTheOldestGraphGoes) {
  constexpr size_t kLimit = 600'000;
  Runtime runtime({.dry_run = true, .graph_cache_bytes = kLimit});
  const size_t before = GraphBytes();
  const auto idle = Capture(Unrolled);
  const auto busy = Capture(Unrolled);
  for (const auto& function : {idle, busy}) {
    for (int64_t size = 2; size < 22; ++size) {
      function(Ones(runtime.cpu(), {size, size}));
      EXPECT_LE(GraphBytes() - before, kLimit);
    }
  }
  EXPECT_EQ(idle.stats().entries, 2);
  EXPECT_GT(busy.stats().entries, 3);
  busy(Ones(runtime.cpu(), {19, 19}));
  EXPECT_EQ(busy.stats().hits, 1);
}

TEST(GraphCacheBytes, AFunctionKeepsTwoGraphsWhateverTheLimitAndWarnsOfMore) {
  Runtime runtime({.dry_run = true, .graph_cache_bytes = 1});
  const auto function = Capture([](const NDArray& x) { return Tanh(x); });
  for (int call = 0; call < 6; ++call) function(Ones(runtime.cpu(), {1 + call % 2}));
  EXPECT_EQ(function.stats(), (CaptureStats{.entries = 2, .hits = 4, .misses = 2}));
  ::testing::internal::CaptureStderr();
  for (int size = 3; size < 20; ++size) function(Ones(runtime.cpu(), {size}));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("graph_cache_bytes"));
}

}  // namespace
}  // namespace tally::testing
