// What fitting a budget chooses, says and refuses, and steps that keep no gradients.

#include <atomic>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr size_t kMiB = size_t{1} << 20;

// Counts the rows that it has seen.
class CountedTwice : public CustomOperator {
 public:
  CountedTwice(std::atomic<int64_t>& rows, CustomOperatorOptions options)
      : CustomOperator("twice", options), rows_(rows) {}

  void Run(const KernelArrays& arrays) const override {
    rows_ += arrays.input_shape(0)[0];
    std::ranges::transform(arrays.input<float>(0), arrays.output<float>(0).begin(),
                           [](float x) { return 2 * x; });
  }
  std::vector<NDArray> Gradient(const GradientArrays& arrays) const override {
    return {arrays.output_gradients[0] * 2};
  }

 private:
  std::atomic<int64_t>& rows_;
};

struct DeepJob {
  DeepJob(Runtime& runtime, CaptureOptions options, bool normalizes = false, int64_t width = 32)
      : cpu(runtime.cpu()) {
    for (int layer = 0; layer < 12; ++layer) {
      net.Add(nn::Dense(width));
      if (normalizes) net.Add(nn::BatchNorm());
      net.Add(nn::Activation(nn::Act::kTanh));
    }
    net.Initialize(cpu);
    adam = std::make_unique<nn::Adam>(net.Parameters());
    step =
        Capture([this](const NDArray& x, const NDArray& y) { return TrainStep(net, *adam, x, y); },
                options);
  }

  void Train(int64_t batch) {
    (*step)(RandomNormal(cpu, {batch, 4}), RandomInt(cpu, {batch}, 0, 3));
  }

  Device cpu;
  nn::Sequential net{"net"};
  std::unique_ptr<nn::Adam> adam;
  std::optional<Captured<>> step;
};

std::string TextOfDeepStep(size_t budget, CaptureOptions options, bool normalizes = false) {
  Runtime runtime({.memory_budget = budget, .dry_run = true});
  DeepJob job(runtime, options, normalizes);
  job.Train(8192);
  return job.step->GraphText();
}

TEST(Fit, ChangesNothingWithRoomToSpare) {
  EXPECT_EQ(TextOfDeepStep(64 * kMiB, {.fit = true}), TextOfDeepStep(0, {}));
  EXPECT_THROW(TextOfDeepStep(4 * kMiB, {}), OutOfMemory);
}

TEST(Fit, SlicesWhereItCanRecomputesWhereItMustAndSaysSo) {
  EXPECT_THAT(TextOfDeepStep(4 * kMiB, {.fit = true}),
              AllOf(HasSubstr("# fitted to a budget of 4.00 MiB"),
                    HasSubstr("# estimated time: 1.0"), HasSubstr("# sliced in 4: "),
                    HasSubstr("from net:dense0:"), Not(HasSubstr("recomputed"))));
  EXPECT_THAT(TextOfDeepStep(18 * kMiB, {.fit = true}, /*normalizes=*/true),
              HasSubstr("# recomputed: net:dense0:dense\n"));
}

TEST(Fit, RecomputedValuesKeepTheirOwners) {
  Runtime runtime({.memory_budget = 12 * kMiB, .dry_run = true});
  DeepJob job(runtime, {.fit = true}, /*normalizes=*/true);
  job.Train(8192);
  for (const Allocation& row : runtime.profiler().AtPeak(job.cpu)) {
    if (row.role != Role::kActivation || row.actual_bytes < kMiB) continue;
    EXPECT_THAT(row.scope, ::testing::StartsWith("net:"));
  }
  EXPECT_THAT(job.step->GraphText(), HasSubstr("# recomputed: net:dense"));
}

TEST(Fit, NamesTheSmallestBudgetWhenNothingFits) {
  size_t smallest = 0;
  try {
    TextOfDeepStep(2 * kMiB, {.fit = true}, /*normalizes=*/true);
  } catch (const OutOfMemory& error) {
    EXPECT_THAT(error.what(), AllOf(HasSubstr("parameter "), HasSubstr("activation "),
                                    HasSubstr("optimizer state ")));
    smallest = std::stoull(std::strchr(error.what(), '(') + 1);
  }
  ASSERT_GT(smallest, 2 * kMiB);
  EXPECT_NO_THROW(TextOfDeepStep(smallest, {.fit = true}, /*normalizes=*/true));
  EXPECT_THROW(TextOfDeepStep(smallest - 1, {.fit = true}, /*normalizes=*/true), OutOfMemory);

  const auto program = [](Runtime& runtime) {
    DeepJob(runtime, {.fit = true}, /*normalizes=*/true).Train(8192);
  };
  EXPECT_EQ(SmallestBudget({}, program), (smallest + kMiB - 1) / kMiB * kMiB);
}

TEST(Fit, RaisesTheLargestBatch) {
  const auto largest = [](bool fit) {
    return LargestBatch(
        {.memory_budget = kMiB},
        [=](Runtime& runtime, int64_t batch) { DeepJob(runtime, {.fit = fit}).Train(batch); },
        4096);
  };
  EXPECT_LT(largest(false), 600);
  EXPECT_EQ(largest(true), 4096);
}

TEST(Fit, PlansAgainWhenTheRoomChanges) {
  Runtime runtime({.memory_budget = 8 * kMiB, .dry_run = true});
  DeepJob job(runtime, {.check = true, .fit = true});
  for (int step = 0; step < 3; ++step) job.Train(8192);
  const std::string roomy = job.step->GraphText();
  const uint64_t misses = job.step->stats().misses;
  {
    const NDArray other = Zeros(job.cpu, {6, kMiB / 4});
    job.Train(8192);
    EXPECT_EQ(job.step->stats().misses, misses + 1);
  }
  job.Train(8192);
  EXPECT_EQ(job.step->GraphText(), roomy);
  job.cpu.SetMemoryBudget(0);
  job.Train(8192);
  EXPECT_THAT(job.step->GraphText(), Not(HasSubstr("fitted")));
}

TEST(Fit, LeavesAPlanOfATightMomentOnceThereIsRoom) {
  Runtime runtime({.memory_budget = 20 * kMiB, .dry_run = true});
  DeepJob job(runtime, {.fit = true});
  NDArray other = Zeros(job.cpu, {16, kMiB / 4});
  for (int step = 0; step < 2; ++step) job.Train(8192);
  EXPECT_THAT(job.step->GraphText(), HasSubstr("fitted"));
  other = {};
  job.Train(8192);
  EXPECT_THAT(job.step->GraphText(), Not(HasSubstr("fitted")));
}

TEST(Fit, CountsTheGradientsOfArgumentsAndThoseThatHandlesKeep) {
  const auto program = [](Runtime& runtime) {
    DeepJob job(runtime, {.fit = true, .keep_gradients = false}, /*normalizes=*/false, 256);
    NDArray x = Ones(job.cpu, {1024, 256});
    x.AttachGrad();
    job.net(Ones(job.cpu, {1, 256}));
    std::vector<NDArray> handles;
    for (const auto& [key, parameter] : job.net.Parameters()) handles.push_back(parameter.grad());
    (*job.step)(x, RandomInt(job.cpu, {1024}, 0, 3));
  };
  for (size_t budget = SmallestBudget({}, program); budget < 32 * kMiB; budget += kMiB) {
    Runtime runtime({.memory_budget = budget, .dry_run = true});
    EXPECT_NO_THROW(program(runtime)) << budget;
  }
}

// Runs a step within a share of its plain peak.
void FitWithin(
    double share,
    const std::function<NDArray(const NDArray& x, std::span<const NDArray> weights)>& loss) {
  const auto program = [&](Runtime& runtime) {
    std::vector<NDArray> weights(16);
    for (NDArray& weight : weights) (weight = Ones(runtime.cpu(), {32, 32})).AttachGrad();
    Capture(
        [&](const NDArray& x) {
          const Record record;
          loss(x, weights).Backward();
        },
        {.fit = true})(Ones(runtime.cpu(), {8192, 32}));
  };
  Runtime plain({.dry_run = true});
  program(plain);
  const auto peak = static_cast<double>(plain.cpu().memory().peak_bytes);
  Runtime bounded({.memory_budget = static_cast<size_t>(share * peak), .dry_run = true});
  program(bounded);
}

TEST(Fit, SlicesPastAPenaltyOnTheWeights) {
  const auto loss_of = [](NDArray x, std::span<const NDArray> weights) {
    for (const NDArray& weight : weights) x = Tanh(Linear(x, weight));
    NDArray loss = CrossEntropy(x, Full(x.device(), {8192}, 0, DType::kInt64));
    for (const NDArray& weight : weights) loss = loss + Sum(weight * weight);
    return loss;
  };
  EXPECT_NO_THROW(FitWithin(0.2, loss_of));
}

TEST(Fit, RecomputesAHandWrittenRecurrence) {
  const auto loss_of = [](NDArray state, std::span<const NDArray> weights) {
    for (int step = 0; step < 64; ++step) {
      const NDArray gate = Sigmoid(Linear(state, weights[0]));
      state = gate * state + (1 - gate) * Tanh(Linear(state, weights[1]));
    }
    return Sum(state);
  };
  EXPECT_NO_THROW(FitWithin(0.4, loss_of));
}

TEST(Fit, RepeatsOrSlicesACustomOperatorOnlyIfItMay) {
  const auto run = [](CustomOperatorOptions options, size_t budget) {
    options.saves_inputs = false;
    std::atomic<int64_t> rows = 0;
    Runtime runtime({.memory_budget = budget});
    const nn::Parameter scale(runtime.cpu(), "scale", {64}, nn::Constant(0.5));
    Capture(
        [&](const NDArray& input) {
          const Record record;
          NDArray x = input * scale.value();
          for (int layer = 0; layer < 16; ++layer)
            x = Tanh(ApplyOperator(CountedTwice(rows, options), {x})[0]);
          Sum(x).Backward();
        },
        {.fit = true})(Ones(runtime.cpu(), {256, 64}));
    runtime.WaitAll();
    return rows.load();
  };
  constexpr size_t kArray = size_t{64} << 10;
  EXPECT_EQ(run({}, 0), 16 * 256);
  EXPECT_THROW(run({}, 12 * kArray), OutOfMemory);
  EXPECT_GT(run({.repeatable = true}, 12 * kArray), 16 * 256);
  EXPECT_EQ(run({.independent_rows = true}, 12 * kArray), 16 * 256);
}

TEST(KeepGradients, AnUpdateFreesEachGradientAsItComes) {
  const auto train = [](bool keep) {
    Runtime runtime;
    DeepJob job(runtime, {.keep_gradients = keep}, /*normalizes=*/false, 256);
    for (int step = 0; step < 3; ++step) job.Train(4);
    return std::pair(Weights(job.net), job.cpu.memory().peak_bytes);
  };
  const auto [kept_weights, kept_peak] = train(true);
  const auto [weights, peak] = train(false);
  EXPECT_EQ(weights, kept_weights);
  EXPECT_LT(peak, kept_peak * 0.8);
}

using KeepGradientsTest = RuntimeTest;

TEST_F(KeepGradientsTest, AConsumedGradientIsGoneUntilItIsWrittenOrZeroed) {
  DeepJob job(runtime_, {.keep_gradients = false});
  const nn::Parameter weight = job.net.Parameters().front().parameter;
  const NDArray x = Ones(cpu_, {2, 4});
  TrainStep(job.net, *job.adam, x, RandomInt(cpu_, {2}, 0, 3));
  job.Train(2);
  EXPECT_EQ(std::ranges::count(Live(), Role::kGradient, &Allocation::role), 0);
  EXPECT_THROW_WITH(weight.grad(), InvalidArgument, "keep_gradients = false");
  const Record record;
  EXPECT_THROW_WITH(job.net(x).Backward({.accumulate = true}), InvalidArgument, "call ZeroGrad");
  job.adam->ZeroGrad();
  EXPECT_THAT(Values(weight.grad()), ::testing::Each(0));
}

TEST_F(KeepGradientsTest, OneThatNoStepConsumesStaysAndOneFromBeforeIsUsed) {
  const nn::Parameter used(cpu_, "used", {1}, nn::Constant(1));
  const nn::Parameter other(cpu_, "other", {1}, nn::Constant(3));
  nn::Sgd sgd({{"used", used}}, {.learning_rate = 0.25});
  const auto add_gradients = [&] {
    const Record record;
    (used.value() * other.value()).Backward({.accumulate = true});
  };
  const auto finish = Capture(
      [&] {
        add_gradients();
        sgd.Step();
        sgd.ZeroGrad();
      },
      {.keep_gradients = false});
  add_gradients();
  finish();
  finish();
  EXPECT_EQ(Values(used.value()), Floats{-1.25});
  EXPECT_EQ(Values(other.grad()), Floats{1.5});
  EXPECT_EQ(std::ranges::count(Live(), Role::kGradient, &Allocation::role), 1);
}

// The first loss's parameter could be updated before the second loss has been checked.
TEST_F(KeepGradientsTest, AFailureOfAnyGradientStopsEveryUpdate) {
  const nn::Parameter a(cpu_, "a", {1, 2}, nn::Constant(1));
  const nn::Parameter b(cpu_, "b", {1, 2}, nn::Constant(1));
  nn::Sgd sgd({{"a", a}, {"b", b}}, {.learning_rate = 1});
  const auto step = Capture(
      [&](const NDArray& labels, const NDArray& x) {
        const Record record;
        Sum(a.value() * 2).Backward();
        CrossEntropy(Tanh(b.value() * x), labels).Backward();
        sgd.Step();
      },
      {.keep_gradients = false});
  const NDArray good = FromVector<int64_t>(cpu_, {0}, {1});
  const NDArray ones = Ones(cpu_, {1, 2});
  step(good + 5, ones);
  step(good, Gather(ones, 0, good + 5));
  EXPECT_THROW(runtime_.WaitAll(), InvalidArgument);
  EXPECT_EQ(Values(a.value()), (Floats{1, 1}));
  step(good, ones);
  EXPECT_EQ(Values(a.value()), (Floats{-1, -1}));
  EXPECT_THAT(step.GraphText(), ::testing::ContainsRegex("sgd_update.*tanh_gradient.*sgd_update"));
}

TEST_F(KeepGradientsTest, StridedIndicesDelayNoUpdateButCanStopAll) {
  const nn::Parameter a(cpu_, "a", {2}, nn::Constant(1));
  const nn::Parameter table(cpu_, "table", {3}, nn::Constant(1));
  nn::Sgd sgd({{"a", a}, {"table", table}}, {.learning_rate = 1});
  const auto step = Capture(
      [&](const NDArray& tokens) {
        const Record record;
        const NDArray rows = Gather(table.value(), 0, Slice(tokens, 1, 0, -1));
        Sum(a.value() * 2).Backward();
        Sum(rows).Backward();
        sgd.Step();
      },
      {.keep_gradients = false});
  step(Full(cpu_, {2, 3}, 5, DType::kInt64));
  EXPECT_THROW(runtime_.WaitAll(), InvalidArgument);
  EXPECT_EQ(Values(a.value()), (Floats{1, 1}));
  step(Full(cpu_, {2, 3}, 2, DType::kInt64));
  EXPECT_EQ(Values(a.value()), (Floats{-1, -1}));
  EXPECT_THAT(step.GraphText(),
              ::testing::ContainsRegex("sgd_update.*gather_gradient.*sgd_update"));
}

}  // namespace
}  // namespace tally::testing
