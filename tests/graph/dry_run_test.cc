#include "tests/graph/random_program.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

auto Books(Runtime& runtime) {
  const Device cpu = runtime.cpu();
  return std::tuple(cpu.memory(), runtime.profiler().Live(cpu), runtime.profiler().AtPeak(cpu));
}

enum class Execution { kEager, kHybridized, kCaptured };

void TrainTwice(const Device& device, int64_t batch, Execution execution, int64_t width = 64) {
  nn::Sequential net = SmallMlp(device, width);
  if (execution == Execution::kHybridized) net.Hybridize();
  nn::Adam adam(net.Parameters());
  const auto step = [&](const NDArray& x, const NDArray& y) { return TrainStep(net, adam, x, y); };
  const auto captured = Capture(step);
  for (int i = 0; i < 2; ++i) {
    const NDArray x = RandomNormal(device, {batch, width});
    const NDArray labels = RandomInt(device, {batch}, 0, 3);
    execution == Execution::kCaptured ? captured(x, labels) : step(x, labels);
  }
}

constexpr std::array kExecutions = {Execution::kEager, Execution::kHybridized,
                                    Execution::kCaptured};

TEST(DryRun, KeepsTheBooksOfTrainingUnderEveryPolicy) {
  for (RuntimeOptions options : {RuntimeOptions(), RuntimeOptions::GluonReference(),
                                 RuntimeOptions{.memory_budget = 12 << 20},
                                 RuntimeOptions{.pool_rounding = PoolRounding::kUnpooled}}) {
    Runtime real(options);
    options.dry_run = true;
    Runtime dry(options);
    for (const Execution execution : kExecutions) {
      for (const int64_t batch : {7, 5000, 300}) {
        for (Runtime* runtime : {&real, &dry}) {
          runtime->cpu().ResetPeak();
          TrainTwice(runtime->cpu(), batch, execution);
        }
        ASSERT_EQ(Books(dry), Books(real));
      }
    }
  }
}

TEST(DryRun, KeepsTheBooksOfRandomPrograms) {
  Runtime real({.threads = 2});
  Runtime dry({.dry_run = true});
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::vector<NDArray> kept;
    for (Runtime* runtime : {&real, &dry}) {
      runtime->cpu().ResetPeak();
      const int64_t size = 2 + seed * 37 % 150;
      NDArray x = RandomNormal(runtime->cpu(), {size, size});
      x.AttachGrad();
      const auto program = [&](const NDArray& input) { return RandomProgram(seed, input); };
      const Record record;
      kept.push_back(seed % 2 == 0 ? program(x) : Capture(program)(x));
      if (seed % 3 != 0) kept.back().Backward();
    }
    ASSERT_EQ(Books(dry), Books(real)) << "seed " << seed;
  }
}

TEST(DryRun, PlansAModelOfAHundredGigabytesOnAGpuThatIsNotThere) {
  Runtime dry({.dry_run = true});
  for (const Execution execution : kExecutions) TrainTwice(dry.gpu(3), 32, execution, 160'000);
  dry.WaitAll();
  EXPECT_GT(dry.gpu(3).memory().peak_bytes, size_t{4} * 100'000'000'000);
  EXPECT_THAT(dry.profiler().Table(dry.gpu(3)), ::testing::HasSubstr("GiB"));
}

TEST(DryRun, ReadingAValueSaysWhatToDo) {
  Runtime dry({.dry_run = true});
  EXPECT_TRUE(dry.dry_run());
  const NDArray huge = Zeros(dry.cpu(), {int64_t{1} << 40}, "huge");
  EXPECT_THROW_WITH(huge.ToVector<float>(), InvalidArgument, "huge cannot be read in a dry run");
  EXPECT_THROW_WITH(Sum(huge).Item<double>(), InvalidArgument, "Runtime::dry_run()");
  EXPECT_THROW_WITH(dry.gpu(-1), InvalidArgument, "gpu-1");
}

TEST(LargestBatch, RunsWhereOneMoreDoesNot) {
  for (const Execution execution : kExecutions) {
    for (const size_t budget : {300'000, 2'000'000}) {
      const auto program = [&](Runtime& runtime, int64_t batch) {
        TrainTwice(runtime.cpu(), batch, execution);
      };
      const int64_t batch = LargestBatch({.memory_budget = budget}, program);
      ASSERT_GT(batch, 1);
      Runtime fitting({.memory_budget = budget});
      program(fitting, batch);
      EXPECT_LE(fitting.cpu().memory().peak_reserved_bytes, budget);
      Runtime overfull({.memory_budget = budget});
      EXPECT_THROW(program(overfull, batch + 1), OutOfMemory);
    }
  }
}

TEST(LargestBatch, StaysWithinTheDataSetIfToldItsSize) {
  const auto program = [](Runtime& runtime, int64_t batch) {
    Tanh(Slice(Zeros(runtime.cpu(), {1000, 100}), 0, 0, batch));
  };
  EXPECT_THROW_WITH(LargestBatch({.memory_budget = 760'000}, program), InvalidArgument,
                    "trying a batch of 1024");
  EXPECT_EQ(LargestBatch({.memory_budget = 760'000}, program, 1000), 819);
  EXPECT_EQ(LargestBatch({.memory_budget = 900'000}, program, 1000), 1000);
}

TEST(LargestBatch, SaysWhenThereIsNone) {
  const auto fixed = [](Runtime& runtime, int64_t) { Zeros(runtime.cpu(), {1000}); };
  EXPECT_EQ(LargestBatch({.memory_budget = 100}, fixed), 0);
  EXPECT_THROW_WITH(LargestBatch({.memory_budget = 5000}, fixed), InvalidArgument, "does not grow");
  EXPECT_THROW_WITH(LargestBatch({}, fixed), InvalidArgument, "no memory_budget");
}

}  // namespace
}  // namespace tally::testing
