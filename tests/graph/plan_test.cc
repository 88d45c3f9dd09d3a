// Seeded properties of the arena's planner.

#include <random>

#include "tally/graph/plan/arena.h"
#include "tests/graph/random_program.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using PlanTest = RuntimeTest;
using internal::Interval;

TEST(ArenaPlan, ValuesThatAreLiveTogetherNeverOverlap) {
  constexpr size_t kAlignment = 64;
  for (unsigned seed = 1; seed <= 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const size_t times = 1 + random() % 40;
    const auto interval_from = [&](size_t time) {
      return Interval{1 + random() % 1000, time, std::min(time + random() % 12, times - 1)};
    };
    std::vector<Interval> all;
    for (size_t time = 0; time < times; ++time) {
      for (size_t count = 1 + random() % 2; count > 0; --count) all.push_back(interval_from(time));
    }
    std::vector<Interval> lenders;
    for (size_t count = seed % 4; count > 0; --count)
      lenders.push_back(interval_from(random() % times));
    auto [places, arena_bytes] = PackIntervals(all, lenders, times, kAlignment);
    ASSERT_EQ(places.size(), all.size());
    for (size_t lender = 0; lender < lenders.size(); ++lender) {
      all.push_back(lenders[lender]);
      places.push_back({lender, 0});
    }
    for (size_t a = 0; a < all.size(); ++a) {
      const auto [lender, offset] = places[a];
      ASSERT_EQ(offset % kAlignment, 0);
      ASSERT_LE(offset + all[a].bytes,
                lender < lenders.size() ? lenders[lender].bytes : arena_bytes);
      for (size_t b = 0; b < all.size(); ++b) {
        if (a == b || places[b].lender != lender || places[b].offset < offset) continue;
        if (all[a].last < all[b].first || all[b].last < all[a].first) continue;
        ASSERT_LE(offset + all[a].bytes, places[b].offset);
      }
    }
  }
}

TEST_F(PlanTest, RandomProgramsEqualEager) {
  NDArray x = RandomNormal(cpu_, {9, 9});
  x.AttachGrad();
  const auto outcome = [&](const auto& function) {
    runtime_.Seed(1);
    return Values(function(x));
  };
  const auto with_gradient = [](const auto& forward) {
    return [forward](const NDArray& input) {
      const Record record;
      const NDArray y = forward(input);
      y.Backward();
      return input.grad() + y.Detach();
    };
  };
  for (unsigned seed = 1; seed <= 100; ++seed) {
    SCOPED_TRACE(seed);
    const auto program = [seed](const NDArray& input) { return RandomProgram(seed, input); };
    EXPECT_EQ(outcome(Capture(program)), outcome(program));
    const Floats eager = outcome(with_gradient(program));
    EXPECT_EQ(outcome(Capture(with_gradient(program))), eager);
    EXPECT_EQ(outcome(with_gradient(Capture(program))), eager);
  }
}

}  // namespace
}  // namespace tally::testing
