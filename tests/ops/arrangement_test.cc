// What the table cannot say of sorting, sampling, views and deviations.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class Arrangement : public ::testing::Test {
 protected:
  Runtime runtime_{{.threads = 2}};
  Device cpu_ = runtime_.cpu();
};

TEST_F(Arrangement, ALongRowIsSortedStablyAndTopKIsItsStart) {
  const NDArray x = Round(RandomNormal(cpu_, {50257}, 0, 100));
  const auto [values, indices] = Sort(x, 0, SortOrder::kDescending);
  const std::vector<float> sorted = values.ToVector<float>();
  std::vector<int64_t> positions = indices.ToVector<int64_t>();
  for (size_t i = 1; i < sorted.size(); ++i) {
    ASSERT_TRUE(sorted[i - 1] > sorted[i] ||
                (sorted[i - 1] == sorted[i] && positions[i - 1] < positions[i]));
  }
  positions.resize(50);
  EXPECT_EQ(TopK(x, 50).indices.ToVector<int64_t>(), positions);
}

TEST_F(Arrangement, EachReplayOfMultinomialDrawsAsTheEagerCallDoes) {
  const auto draws = [](bool captured) {
    Runtime runtime({.threads = 1});
    const auto draw = [](const NDArray& weights) { return Multinomial(weights, 8); };
    auto replay = Capture(draw);
    const NDArray weights = Ones(runtime.cpu(), {100});
    std::vector<std::vector<int64_t>> results(3);
    for (auto& result : results)
      result = (captured ? replay(weights) : draw(weights)).ToVector<int64_t>();
    return results;
  };
  const auto replayed = draws(true);
  EXPECT_EQ(replayed, draws(false));
  EXPECT_NE(replayed[1], replayed[2]);
}

TEST_F(Arrangement, ViewsShareMemoryAndCopiesDoNot) {
  const NDArray x = Arange(cpu_, 6.0);
  const std::vector<NDArray> copies = {Pad(x, {}), Repeat(x, {1}), RepeatInterleave(x, 1, 0)};
  StridedSlice(Squeeze(Unsqueeze(x, 0)), 0, {.step = 2}) *= -1;
  tally::Split(x, 4).back() += 10;
  EXPECT_THAT(Values(x), ElementsAre(0, 1, -2, 3, 6, 15));
  for (const NDArray& copy : copies) EXPECT_THAT(Values(copy), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(BroadcastTo(x, {2, 6}, "rows").name(), "rows");
}

TEST_F(Arrangement, RepeatTakesMoreAxesThanItsViewCouldHave) {
  const NDArray x = Repeat(Arange(cpu_, 2), {2, 2, 2, 2, 2, 2});
  EXPECT_EQ(x.shape(), Shape({2, 2, 2, 2, 2, 4}));
  EXPECT_THAT(Values(StridedSlice(x, -1, {.begin = 1, .step = 2})), Each(1));
}

TEST_F(Arrangement, EqualValuesHaveNoDeviationAndItHasNoSlope) {
  NDArray x = Full(cpu_, {77}, 0.1);
  x.AttachGrad();
  const Record record;
  const NDArray deviation = Std(x);
  deviation.Backward();
  EXPECT_EQ(deviation.Item<float>(), 0);
  EXPECT_THAT(Values(x.grad()), Each(0));
  EXPECT_TRUE(std::isnan(Variance(Ones(cpu_, {1})).Item<float>()));
}

}  // namespace
}  // namespace tally::testing
