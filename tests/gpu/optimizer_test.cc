#include "tests/gpu/fixture.h"
#include "tests/support/optimizer_runs.h"

namespace tally::testing {
namespace {

using GpuOptimizers = GpuTest;

TEST_F(GpuOptimizers, GroupsStepAsOptimizersOfTheirOwnWould) {
  for (const MakeOptimizer make : kEveryOptimizer) {
    ExpectGroupsLikeOptimizers(make, /*on_gpu=*/true, CaptureOptions{.keep_gradients = false});
  }
  ExpectGroupsLikeOptimizers(MakeLion, /*on_gpu=*/true, std::nullopt);
}

TEST_F(GpuOptimizers, BFloat16MomentsAreRoundedByTheirNoise) { ExpectMomentsRoundedByNoise(gpu_); }

TEST_F(GpuOptimizers, TrainBesideBFloat16WeightsAsOnTheCpu) {
  const auto weights = [](bool on_gpu) {
    OptimizerRun run(on_gpu);
    run.net.Parameters()[2].parameter.FreezeAs(DType::kBFloat16);
    nn::Sgd sgd(run.net.Parameters(), {.learning_rate = 0.1});
    TrainStep(run.net, sgd, run.x, run.labels);
    return Weights(run.net);
  };
  EXPECT_THAT(weights(true), ::testing::Pointwise(::testing::FloatNear(1e-5), weights(false)));
}

TEST_F(GpuOptimizers, OrthogonalWeightsAreTheCpusToRounding) {
  const auto weights = [&](const Device& device) {
    runtime_.Seed(1);
    return Values(nn::Parameter(device, "weight", {9, 4}, nn::Orthogonal()).value());
  };
  EXPECT_THAT(weights(gpu_), ::testing::Pointwise(::testing::FloatNear(1e-5), weights(cpu_)));
}

}  // namespace
}  // namespace tally::testing
