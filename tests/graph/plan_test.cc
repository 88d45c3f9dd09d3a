// Seeded properties of the arena's planner.

#include "tally/graph/plan/plan.h"

#include <random>

#include "tests/graph/random_program.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using PlanTest = RuntimeTest;
using internal::Tenancy;

TEST(ArenaPlan, ValuesThatAreLiveTogetherNeverOverlap) {
  constexpr size_t kAlignment = 64;
  for (unsigned seed = 1; seed <= 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::vector<internal::TracedCall> calls(1 + random() % 40);
    std::vector<Tenancy> tenancies;
    for (size_t time = 0; time < calls.size(); ++time) {
      for (size_t count = 1 + random() % 2; count > 0; --count) {
        tenancies.push_back({.tenants = {{static_cast<int>(tenancies.size()), time}},
                             .bytes = random() % 1000,
                             .last = std::min<size_t>(time + random() % 12, calls.size())});
      }
    }
    const std::vector<internal::Value> values(tenancies.size());
    const internal::Plan plan =
        PackIntoArena(tenancies, {.calls = calls, .values = values, .alignment = kAlignment});
    ASSERT_EQ(plan.placements.size(), values.size());
    for (const internal::Placement& a : plan.placements) {
      const Tenancy& lower = tenancies[a.value];
      ASSERT_EQ(a.offset % kAlignment, 0);
      ASSERT_LE(a.offset + lower.bytes, plan.slots[a.slot].bytes);
      for (const internal::Placement& b : plan.placements) {
        const Tenancy& upper = tenancies[b.value];
        if (a.value == b.value || b.offset < a.offset) continue;
        if (lower.last < upper.first() || upper.last < lower.first()) continue;
        ASSERT_LE(a.offset + lower.bytes, b.offset);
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
