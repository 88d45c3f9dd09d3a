#include "tests/support/optimizer_runs.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using ::testing::Contains;
using ::testing::FloatNear;
using ::testing::Pointwise;

struct LionRun : OptimizerRun {
  using OptimizerRun::OptimizerRun;

  void Train() { TrainStep(net, lion, x, labels); }

  nn::CustomOptimizer lion{net.Parameters(), kLion, {.learning_rate = 0.01, .weight_decay = 0.5}};
};

void ApplyAdam(nn::UpdateArrays& update) {
  NDArray& first = update.state[0];
  NDArray& second = update.state[1];
  update.gradient += update.weight_decay * update.value;
  first = 0.5 * first + 0.5 * update.gradient;
  second *= 0.75;
  second += 0.25 * update.gradient * update.gradient;
  const NDArray deviation = Sqrt(second / (1 - Pow(0.75, update.step))) + 0.01;
  update.value =
      update.value - update.learning_rate / (1 - Pow(0.5, update.step)) * first / deviation;
}

TEST(UpdateRuleTest, LionFollowsItsFormula) {
  Runtime runtime;
  const nn::Parameter w(runtime.cpu(), "w", {}, nn::Constant(0.25));
  nn::CustomOptimizer lion({{"w", w}}, kLion, {.learning_rate = 0.2, .weight_decay = 0.5});
  double value = 0.25;
  double momentum = 0;
  for (int step = 0; step < 8; ++step) {
    const Record record;
    (w.value() * w.value()).Backward();
    lion.Step();
    const double gradient = 2 * value;
    value -= 0.2 * ((0.9 * momentum + 0.1 * gradient > 0 ? 1 : -1) + 0.5 * value);
    momentum = 0.99 * momentum + 0.01 * gradient;
    EXPECT_NEAR(w.value().Item<float>(), value, 1e-6);
  }
}

TEST(UpdateRuleTest, AdamAsARuleCountsEachParametersStepsAndLeavesItsGradient) {
  for (const bool captures : {false, true}) {
    OptimizerRun own;
    OptimizerRun built_in;
    nn::CustomOptimizer rule(own.net.Parameters(), {"MyAdam", 2, ApplyAdam}, {0.1, 0.25});
    nn::Adam adam(built_in.net.Parameters(), {0.1, 0.5, 0.75, 0.01, 0.25});
    const auto eager = [&](const NDArray& labels) {
      return TrainStep(own.net, rule, own.x, labels);
    };
    const auto captured = Capture(eager);
    for (int i = 0; i < 5; ++i) {
      for (const OptimizerRun* run : {&own, &built_in}) {
        const nn::Parameter first = run->net.Parameters().front().parameter;
        i == 1 ? first.Freeze() : first.Unfreeze();
      }
      const NDArray labels = i == 2 ? own.labels + 3 : own.labels;
      captures ? captured(labels) : eager(labels);
      if (i != 2) TrainStep(built_in.net, adam, built_in.x, built_in.labels);
    }
    EXPECT_THROW(own.runtime.WaitAll(), InvalidArgument);
    EXPECT_THAT(Weights(own.net), Pointwise(FloatNear(1e-5), Weights(built_in.net)));
    EXPECT_THAT(Values(own.net.Parameters()[2].parameter.grad()),
                Pointwise(FloatNear(1e-5), Values(built_in.net.Parameters()[2].parameter.grad())));
  }
}

TEST(UpdateRuleTest, OneFailedGradientKeepsEveryParameterAsItWas) {
  LionRun run;
  const Floats before = Weights(run.net);
  const Record record;
  CrossEntropy(run.net(run.x), run.labels).Backward();
  const NDArray last = run.net.Parameters().back().parameter.value();
  CrossEntropy(Reshape(last, {1, 3}), Full(run.device, {1}, 7, DType::kInt64)).Backward();
  run.lion.Step();
  EXPECT_EQ(Weights(run.net), before);
  EXPECT_THROW(run.runtime.WaitAll(), InvalidArgument);
}

TEST(UpdateRuleTest, AStepThatRunsOutOfMemoryChangesNothingAndCanBeRepeated) {
  LionRun plain;
  LionRun tight;
  for (int step = 0; step < 2; ++step) {
    plain.Train();
    const Floats before = Weights(tight.net);
    const Record record;
    CrossEntropy(tight.net(tight.x), tight.labels).Backward();
    int refusals = 0;
    for (size_t budget = tight.device.memory().live_bytes;; budget += 64) {
      tight.device.SetMemoryBudget(budget);
      try {
        tight.lion.Step();
        break;
      } catch (const OutOfMemory&) {
        ++refusals;
        ASSERT_EQ(Weights(tight.net), before);
      }
    }
    tight.device.SetMemoryBudget(0);
    EXPECT_GT(refusals, 0);
    EXPECT_EQ(Weights(tight.net), Weights(plain.net));
  }
}

TEST(UpdateRuleTest, ItsStateIsBookedUnderEachParameterAndADryRunIsExact) {
  LionRun real;
  LionRun dry(/*on_gpu=*/false, /*dry=*/true);
  for (LionRun* run : {&real, &dry, &real, &dry}) run->Train();
  const auto owners = Owners(real.runtime.profiler().Live(real.device));
  EXPECT_THAT(owners, Contains("net:dense1:weight/optimizer state").Times(1));
  EXPECT_EQ(Owners(dry.runtime.profiler().Live(dry.device)), owners);
  EXPECT_EQ(dry.device.memory().peak_bytes, real.device.memory().peak_bytes);
}

TEST(UpdateRuleTest, AStepNeedsRoomForOneParameterAtATime) {
  Runtime runtime({.dry_run = true});
  nn::Sequential net;
  for (int i = 0; i < 16; ++i) net.Add(nn::Dense(512, {.bias = false, .in_features = 512}));
  net.Initialize(runtime.cpu());
  nn::CustomOptimizer lion(net.Parameters(), kLion);
  TrainStep(net, lion, Zeros(runtime.cpu(), {1, 512}), RandomInt(runtime.cpu(), {1}, 0, 3));
  const MemoryStats memory = runtime.cpu().memory();
  EXPECT_LT(memory.peak_bytes - memory.live_bytes, 4 << 20);  // A weight takes 1 MiB.
}

TEST(UpdateRuleTest, AStepThatIsFittedToABudgetKeepsItsBits) {
  const auto train = [](size_t budget) {
    LionRun run;
    const NDArray x = RandomNormal(run.device, {4096, 5});
    const NDArray labels = RandomInt(run.device, {4096}, 0, 3);
    run.device.SetMemoryBudget(budget);
    const auto step = Capture([&] { TrainStep(run.net, run.lion, x, labels); },
                              {.fit = true, .keep_gradients = false});
    for (int i = 0; i < 3; ++i) step();
    return std::pair(Weights(run.net), run.device.memory().peak_bytes);
  };
  const auto [weights, peak] = train(0);
  EXPECT_EQ(train(peak / 2).first, weights);
}

TEST(UpdateRuleTest, ARunResumesFromACheckpointWithTheSameBits) {
  const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "run.safetensors";
  const auto checkpoint_of = [](OptimizerRun& run, nn::Optimizer& optimizer) {
    return nn::Checkpoint(run.runtime).Track("net", run.net).Track("optimizer", optimizer);
  };
  const auto make_adam = [](const auto& parameters, double rate, double decay) {
    return std::unique_ptr<nn::Optimizer>(
        std::make_unique<nn::CustomOptimizer>(parameters, nn::UpdateRule{"MyAdam", 2, ApplyAdam},
                                              nn::CustomOptimizerOptions{rate, decay}));
  };
  for (const MakeOptimizer make : std::vector<MakeOptimizer>{
           MakeLion, make_adam, MakeBuiltIn<nn::RmsProp, nn::RmsPropOptions>}) {
    Floats expected;
    for (const bool resumes : {false, true}) {
      OptimizerRun run;
      const auto optimizer = make(run.net.Parameters(), resumes ? 1 : 0.05, 0.1);
      optimizer->Configure({run.net.Parameters().back()}, {.learning_rate_scale = 2});
      if (!resumes) TrainStep(run.net, *optimizer, run.x, run.labels);
      resumes ? checkpoint_of(run, *optimizer).Load(file)
              : checkpoint_of(run, *optimizer).Save(file);
      for (int i = 0; i < 2; ++i) TrainStep(run.net, *optimizer, run.x, run.labels);
      if (!resumes) expected = Weights(run.net);
      if (resumes) {
        EXPECT_EQ(Weights(run.net), expected);
      }
    }
  }
  LionRun other;
  EXPECT_THROW_WITH(checkpoint_of(other, other.lion).Load(file), IoError, "is now Lion");
}

TEST(UpdateRuleTest, AFaultyRuleIsRefusedAndChangesNothing) {
  OptimizerRun run;
  const Floats before = Weights(run.net);
  const Record record;
  CrossEntropy(run.net(run.x), run.labels).Backward();
  const auto step = [&](void (*fault)(nn::UpdateArrays&)) {
    const auto apply = [fault](nn::UpdateArrays& update) {
      update.value += 1;
      if (update.value.shape() == Shape{3}) fault(update);  // The last parameter.
    };
    nn::CustomOptimizer(run.net.Parameters(), {"Faulty", 1, apply}).Step();
  };
  EXPECT_THROW_WITH(step([](nn::UpdateArrays& u) { u.value = Sum(u.value); }), InvalidArgument,
                    "Faulty: the rule gives float32 [] for 2.bias");
  EXPECT_THROW_WITH(step([](nn::UpdateArrays& u) { u.state.clear(); }), InvalidArgument,
                    "leaves 0 arrays of state");
  EXPECT_THROW_WITH(step([](nn::UpdateArrays& u) { Slice(u.state[0], 0, 0, 1) += 1; }),
                    InvalidArgument, "changed a view");
  EXPECT_THROW(step([](nn::UpdateArrays& u) { u.step.Item<float>(); }), InvalidArgument);
  EXPECT_EQ(Weights(run.net), before);
  EXPECT_THROW_WITH(nn::CustomOptimizer(run.net.Parameters(), {"Empty"}), InvalidArgument,
                    "no function");
  EXPECT_THROW_WITH(nn::CustomOptimizer(run.net.Parameters(), {"Lion", -1, ApplyLion}),
                    InvalidArgument, "state_arrays is -1");
}

}  // namespace
}  // namespace tally::testing
