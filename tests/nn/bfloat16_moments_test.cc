// Adam with its moments in bfloat16.

#include "examples/gpt2.h"
#include "tests/support/optimizer_runs.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/simd_targets.h"

namespace tally::testing {
namespace {

using MomentsOnTarget = EachSimdTarget;

TEST_P(MomentsOnTarget, AreRoundedByTheirNoise) {
  ExpectMomentsRoundedByNoise(Runtime({.threads = 3}).cpu());
}

INSTANTIATE_TEST_SUITE_P(Simd, MomentsOnTarget, SimdTargets(), SimdTargetName);

// Rounded to the nearest, the second moment would stop at about a quarter.
TEST(BFloat16Moments, FollowChangesBelowTheirLastBit) {
  constexpr int kSteps = 2000;
  Runtime runtime;
  const nn::Parameter weight(runtime.cpu(), "weight", {256}, nn::Constant(0));
  nn::Adam adam({{"weight", weight}}, {.state_type = DType::kBFloat16});
  const auto step = Capture([&] {
    const Record record;
    Sum(weight.value()).Backward();
    adam.Step();
  });
  for (int turn = 0; turn < kSteps; ++turn) step();
  const NDArray seconds = Cast(internal::StateOf(adam).entries[0].moments[1], DType::kFloat32);
  EXPECT_NEAR(Mean(seconds).Item<double>(), 1 - std::pow(0.999, kSteps), 0.01);
  EXPECT_THAT(Values(weight.value()), ::testing::Each(::testing::FloatNear(-1e-3 * kSteps, 0.08)));
}

// A net with dropout, which shows any draw from the runtime's generator.
struct MomentsRun {
  explicit MomentsRun(DType state_type, const RuntimeOptions& options = {}, bool reversed = false)
      : runtime(options), adam(Ordered(net.Parameters(), reversed), {.state_type = state_type}) {
    checkpoint.Track("net", net).Track("adam", adam);
  }

  static std::vector<nn::NamedParameter> Ordered(std::vector<nn::NamedParameter> all,
                                                 bool reversed) {
    if (reversed) std::ranges::reverse(all);
    return all;
  }

  void Train(std::optional<CaptureOptions> capture = {}) {
    std::function<void()> step = [&] { TrainStep(net, adam, x, labels); };
    if (capture) step = Capture(step, *capture);
    for (int turn = 0; turn < 3; ++turn) step();
  }

  Runtime runtime;
  nn::Sequential net = SmallMlp(runtime.cpu(), 128);
  nn::AdamW adam;
  nn::Checkpoint checkpoint{runtime};
  NDArray x = RandomNormal(runtime.cpu(), {6, 300});
  NDArray labels = RandomInt(runtime.cpu(), {6}, 0, 3);
};

TEST(BFloat16Moments, GiveTheSameBitsHoweverTheStepRuns) {
  MomentsRun eager(DType::kBFloat16, {.threads = 1});
  eager.Train();
  for (const CaptureOptions capture : {CaptureOptions(), {.fit = true, .keep_gradients = false}}) {
    MomentsRun captured(DType::kBFloat16, {.threads = 3});
    captured.Train(capture);
    EXPECT_EQ(Weights(captured.net), Weights(eager.net));
  }
  MomentsRun dry(DType::kBFloat16, {.dry_run = true});
  dry.Train();
  EXPECT_EQ(dry.runtime.cpu().memory().peak_bytes, eager.runtime.cpu().memory().peak_bytes);

  MomentsRun wide(DType::kFloat32);
  wide.Train();
  EXPECT_THAT(Weights(eager.net),
              ::testing::Pointwise(::testing::FloatNear(3e-5), Weights(wide.net)));
  EXPECT_EQ(Values(RandomNormal(eager.runtime.cpu(), {4})),
            Values(RandomNormal(wide.runtime.cpu(), {4})));
}

TEST(BFloat16Moments, ResumeWithTheSameBitsOrInTheOtherType) {
  const ScratchFolder folder;
  const auto path = folder.path() / "checkpoint";
  for (const DType saved : {DType::kBFloat16, DType::kFloat32}) {
    MomentsRun run(saved);
    run.Train();
    run.checkpoint.Save(path);
    run.Train();
    for (const DType loaded : {DType::kBFloat16, DType::kFloat32}) {
      MomentsRun resumed(loaded, {}, /*reversed=*/true);
      resumed.checkpoint.Load(path);
      resumed.Train();
      const auto near = ::testing::FloatNear(saved == loaded ? 0 : 5e-5F);
      EXPECT_THAT(Weights(resumed.net), ::testing::Pointwise(near, Weights(run.net)));
    }
  }
}

TEST(BFloat16Moments, LetDistilgpt2BeTunedIn900MiB) {
  for (const DType autocast_type : {DType::kFloat32, DType::kBFloat16}) {
    Runtime runtime({.memory_budget = size_t{900} << 20, .dry_run = true});
    const Autocast autocast(autocast_type);
    gpt2::Model net;
    net.Initialize(runtime.cpu());
    nn::AdamW adam(net.Parameters(), {.state_type = DType::kBFloat16});
    const auto step = Capture([&](const NDArray& batch) { return gpt2::Train(net, adam, batch); },
                              {.fit = true, .keep_gradients = false});
    EXPECT_NO_THROW(step(Full(runtime.cpu(), {4, 129}, 0, DType::kInt64)));
  }
}

TEST(BFloat16Moments, AreTheOnlyOtherType) {
  EXPECT_THROW_WITH(MomentsRun{DType::kFloat64}, InvalidArgument,
                    "AdamW: state_type is float64, but must be float32 or bfloat16");
}

}  // namespace
}  // namespace tally::testing
