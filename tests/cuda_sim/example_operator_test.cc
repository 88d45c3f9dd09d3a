#include <set>

#include "examples/custom_operator_cuda.h"
#include "tests/gpu/fixture.h"

namespace tally::testing {
namespace {

TEST_F(GpuTest, TheExamplesOperatorMatchesTheCpuEagerAndAsACudaGraph) {
  const auto steps = [&](const Device& device, bool captured) {
    runtime_.Seed(3);
    NDArray x = Ones(device, {3, 300});
    x.AttachGrad();
    const auto step = [&] {
      const Record record;
      const NDArray y = ApplyOperator(DropColumns(), {x})[0];
      Sum(y).Backward();
      return y.Detach();
    };
    const auto replay = Capture(step);
    std::vector<Floats> results;
    for (int i = 0; i < 4; ++i) {
      results.push_back(Values(captured ? replay() : step()));
      EXPECT_EQ(Values(x.grad()), results.back());
    }
    return results;
  };
  const std::vector<Floats> expected = steps(cpu_, false);
  EXPECT_EQ(std::set(expected.begin(), expected.end()).size(), 4);
  EXPECT_EQ(steps(gpu_, false), expected);
  EXPECT_EQ(sim_->Calls("cudaGraphLaunch"), 0);
  EXPECT_EQ(steps(gpu_, true), expected);
  EXPECT_EQ(sim_->Calls("cudaGraphLaunch"), 3);
}

}  // namespace
}  // namespace tally::testing
