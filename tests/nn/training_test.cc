#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "tally/ndarray/runtime_state.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// A net, its optimizer and a batch.
struct Job {
  explicit Job(const Device& device, int64_t batch = 8, int64_t width = 4)
      : net(SmallMlp(device, 4 * width)),
        x(RandomNormal(device, {batch, width})),
        labels(RandomInt(device, {batch}, 0, 3)) {}

  NDArray Train(int steps) {
    NDArray loss;
    for (int step = 0; step < steps; ++step) loss = TrainStep(net, adam, x, labels);
    return loss;
  }

  nn::Sequential net;
  nn::Adam adam{net.Parameters(), {.learning_rate = 0.01}};
  NDArray x;
  NDArray labels;
};

// Large enough for its kernels to be queued and split.
Floats TrainLargeNet(Runtime&& runtime) {
  Job job(runtime.cpu(), 200, 100);
  job.Train(3);
  return Weights(job.net);
}

using TrainingTest = RuntimeTest;

TEST_F(TrainingTest, MemoryIsFlatAndTheSystemIsNotAskedAfterWarmUp) {
  const LeakDetector detector(cpu_);  // Makes the runtime register its arrays and tape nodes.
  const internal::ObjectRegistry& registry = internal::StateOf(cpu_).runtime.registry;
  const auto objects = [&] { return std::pair(Live().size(), registry.objects.size()); };
  Job job(cpu_);
  job.Train(10);
  const MemoryStats warm = cpu_.memory();
  const auto warm_objects = objects();
  job.Train(49'990);
  EXPECT_EQ(cpu_.memory().live_bytes, warm.live_bytes);
  EXPECT_EQ(cpu_.memory().peak_bytes, warm.peak_bytes);
  EXPECT_EQ(cpu_.memory().system_allocations, warm.system_allocations);
  EXPECT_EQ(objects(), warm_objects);
}

TEST_F(TrainingTest, SummingLossesIsBounded) {
  Job job(cpu_);
  NDArray total = Zeros(cpu_, {});
  total += job.Train(1);
  const size_t warm = cpu_.memory().live_bytes;
  for (int step = 0; step < 100; ++step) total += job.Train(1);
  EXPECT_EQ(cpu_.memory().live_bytes, warm);
}

TEST_F(TrainingTest, TheLossStaysFiniteFarPastFullAccuracy) {
  Job job(cpu_);
  job.adam.set_learning_rate(0.1);
  for (int step = 0; step < 3000; ++step) {
    ASSERT_TRUE(std::isfinite(job.Train(1).Item<float>())) << "step " << step;
  }
  EXPECT_EQ(ArgMax(job.net(job.x), 1).ToVector<int64_t>(), job.labels.ToVector<int64_t>());
}

TEST_F(TrainingTest, BinaryCrossEntropyOfHugeLogitsIsFiniteAndSoIsItsGradient) {
  const NDArray logits = Leaf({100, -100, 100, -100});
  const Record record;
  const NDArray loss = BinaryCrossEntropy(logits, Vector({0, 0, 1, 1}));
  loss.Backward();
  EXPECT_FLOAT_EQ(loss.Item<float>(), 50);
  EXPECT_THAT(Values(logits.grad()),
              ::testing::Pointwise(::testing::FloatNear(1e-6), Floats{0.25, 0, 0, -0.25}));
}

TEST_F(TrainingTest, AStepBetweenForwardAndBackwardThrowsAndNamesTheNode) {
  Job job(cpu_);
  const Record record;
  const NDArray stale = Sum(job.net(job.x));
  job.Train(1);
  EXPECT_THROW_WITH(stale.Backward(), InvalidArgument, "mlp:dense1 (dense)");
}

TEST_F(TrainingTest, WaitAllNamesTheBlockAndOperatorThatFailedAndOtherWorkStillRuns) {
  for (const bool hybridized : {false, true}) {
    nn::Sequential net("text");
    net.Add(nn::Embedding(3, 2));
    net.Initialize(cpu_);
    if (hybridized) net.Hybridize();
    const NDArray failed = net(FromVector<int64_t>(cpu_, {3}, {1}));
    const NDArray unrelated = Job(cpu_, 200, 100).Train(1);
    EXPECT_THROW_WITH(runtime_.WaitAll(), InvalidArgument, "text:embedding0 (gather)");
    EXPECT_TRUE(std::isfinite(unrelated.Item<float>()));
  }
}

TEST(Training, OneSeedGivesTheSameBitsUnderAnyThreadsAndSchedule) {
  const Floats expected = TrainLargeNet(Runtime({}, {.executor = internal::MakeSerialExecutor()}));
  for (const int threads : {1, 2, 5}) {
    EXPECT_EQ(TrainLargeNet(Runtime({.threads = threads})), expected) << threads << " threads";
    EXPECT_EQ(TrainLargeNet(Runtime({}, {.executor = internal::MakeShuffledExecutor(threads)})),
              expected);
  }
  EXPECT_NE(TrainLargeNet(Runtime({.seed = 1})), expected);
}

TEST(Training, StepsWithoutAWaitKeepFewTasksPending) {
  Runtime runtime({}, {.executor = internal::MakeShuffledExecutor(1)});
  Job job(runtime.cpu());
  const internal::Scheduler& scheduler = internal::StateOf(runtime.cpu()).runtime.scheduler;
  for (int step = 0; step < 10'000; ++step) {
    job.Train(1);
    ASSERT_LE(scheduler.pending(), 1024);
  }
}

TEST_F(TrainingTest, ThreadsThatTrainSeparateNetsMatchSerialResultsAndKeepTheirScopes) {
  const auto make = [&] {
    runtime_.Seed(3);
    return std::make_unique<Job>(cpu_, 200, 100);
  };
  // Without dropout, whose masks would depend on which thread draws first.
  const auto train = [&](Job& job, const std::string& name) {
    const ProfilerScope scope(name);
    for (int step = 0; step < 5; ++step) {
      const Record record({.training = false});
      const NDArray loss = CrossEntropy(job.net(job.x), job.labels, name);
      EXPECT_THAT(Owners(Live()), ::testing::Contains(name + ":" + name + "/activation"));
      loss.Backward();
      job.adam.Step();
    }
  };
  const auto serial = make();
  const auto first = make();
  const auto second = make();
  train(*serial, "serial");
  {
    const std::jthread one([&] { train(*first, "first"); });
    const std::jthread two([&] { train(*second, "second"); });
  }
  EXPECT_EQ(Weights(first->net), Weights(serial->net));
  EXPECT_EQ(Weights(second->net), Weights(serial->net));
  EXPECT_EQ(ActualBytes(AtPeak()), cpu_.memory().peak_bytes);
}

TEST_F(TrainingTest, ABadLabelIsReportedWithItsRowAndChangesNothing) {
  const auto train = [&](bool with_bad_step) {
    runtime_.Seed(1);
    Job job(cpu_, 3);
    job.Train(2);
    if (with_bad_step) {
      const Floats before = Weights(job.net);
      const ProfilerScope scope("loss");
      TrainStep(job.net, job.adam, job.x, FromVector<int64_t>(cpu_, {0, 7, 1}, {3}));
      EXPECT_THAT([&] { runtime_.WaitAll(); },
                  ::testing::ThrowsMessage<InvalidArgument>(AllOf(
                      HasSubstr("loss (cross_entropy)"), HasSubstr("row 1"), HasSubstr("7"))));
      EXPECT_EQ(Weights(job.net), before);
    }
    runtime_.Seed(2);
    job.Train(2);
    return Weights(job.net);
  };
  EXPECT_EQ(train(true), train(false));
}

TEST_F(TrainingTest, AfterAnOversizedBatchASmallerOneTrainsInsideTheCatchBlock) {
  Job job(cpu_);
  job.Train(1);
  const NDArray x = Zeros(cpu_, {10'000, 4});
  const NDArray labels = RandomInt(cpu_, {10'000}, 0, 3);
  const size_t baseline = cpu_.memory().live_bytes;
  cpu_.SetMemoryBudget(baseline + 1'000'000);
  try {
    TrainStep(job.net, job.adam, x, labels);
    FAIL() << "the batch fitted";
  } catch (const OutOfMemory& error) {
    EXPECT_THAT(error.what(), HasSubstr("mlp:"));
    EXPECT_EQ(cpu_.memory().live_bytes, baseline);
    EXPECT_TRUE(std::isfinite(job.Train(1).Item<float>()));
  }
}

TEST(Training, RunningOutAtEachAllocationInTurnLeavesTheWeightsAlone) {
  int failures = 0;
  for (size_t room = 0;; room += 64) {
    Runtime runtime;
    Job job(runtime.cpu());
    job.net(job.x);
    const Floats before = Weights(job.net);
    runtime.cpu().SetMemoryBudget(runtime.cpu().memory().live_bytes + room);
    try {
      job.Train(1);
      break;
    } catch (const OutOfMemory&) {
      ++failures;
    }
    ASSERT_EQ(Weights(job.net), before);
    runtime.cpu().SetMemoryBudget(0);
    job.Train(1);
    ASSERT_NE(Weights(job.net), before);
  }
  EXPECT_GT(failures, 10);
}

TEST_F(TrainingTest, AForkedChildGetsAClearErrorOrTrainsAfresh) {
  Job job(cpu_, 200, 100);
  job.Train(2);
  const Floats expected = TrainLargeNet(Runtime({.threads = 1}));
  runtime_.WaitAll();
  const pid_t child = fork();
  if (child == 0) {
    bool refused = false;
    try {
      job.Train(1).Item<float>();
    } catch (const Error& error) {
      refused = std::string(error.what()).find("fork") != std::string::npos;
    }
    const auto afresh = TrainLargeNet(Runtime({}, {.executor = internal::MakeSerialExecutor()}));
    _exit(refused && afresh == expected ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tally::testing
