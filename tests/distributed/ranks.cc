// Tests that every rank of a job runs, and passes. job_test.cc starts them.

#include <mpi.h>

#include <algorithm>

#include "tally/base/message.h"
#include "tests/distributed/training_job.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using ::testing::FloatNear;
using ::testing::IsSupersetOf;
using ::testing::Pointwise;

constexpr DataParallelOptions kSmallBuckets = {.bucket_bytes = 256, .timeout_seconds = 100};
constexpr std::array kExecutions = {Execution::kEager, Execution::kCaptured,
                                    Execution::kHybridized};

Floats OnRankZero(Floats values) {
  MPI_Bcast(values.data(), static_cast<int>(values.size()), MPI_FLOAT, 0, MPI_COMM_WORLD);
  return values;
}

// Does `train` with the ranks, each from another seed, and then alone on the CPU from rank 0's.
void ExpectSameAsOneProcess(bool on_gpus, int64_t rows, Execution execution, const auto& train) {
  DataParallel parallel(kSmallBuckets);
  Runtime runtime({.threads = 2});
  TrainingJob job(runtime, on_gpus ? runtime.gpu(parallel.local_rank()) : runtime.cpu(), rows,
                  1 + parallel.rank(), execution);
  parallel.Replicate(job.net);
  train(job, parallel.Shard(job.batches));
  const Floats weights = Weights(job.net);

  Runtime other({.threads = 1});
  TrainingJob alone(other, other.cpu(), rows);
  train(alone, alone.batches);
  EXPECT_THAT(weights, Pointwise(FloatNear(1e-5), Weights(alone.net)));
  EXPECT_EQ(weights, OnRankZero(weights));
}

void TwoEpochs(TrainingJob& job, const auto& batches) { job.Train(batches, 2); }

// A last batch of one row leaves ranks idle. One of seven gives some the shape of a full one.
void ExpectUnevenBatchesToMatch(bool on_gpus) {
  for (const Execution execution : kExecutions) {
    for (const int64_t rows : {16, 17, 19, 23}) {
      SCOPED_TRACE(internal::Message(rows, " rows, execution ", static_cast<int>(execution)));
      ExpectSameAsOneProcess(on_gpus, rows, execution, [](auto&&... args) { TwoEpochs(args...); });
    }
  }
}

TEST(Ranks, MatchOneProcessWithTheCombinedBatch) { ExpectUnevenBatchesToMatch(/*on_gpus=*/false); }

TEST(RanksOnGpus, MatchOneProcessWithTheCombinedBatch) {
  ExpectUnevenBatchesToMatch(/*on_gpus=*/true);
}

TEST(Ranks, AFittedStepGivesThePlainStepsBits) {
  const auto train = [](size_t budget, CaptureOptions options) {
    DataParallel parallel(kSmallBuckets);
    Runtime runtime(
        {.threads = 1, .seed = static_cast<uint64_t>(parallel.rank()), .memory_budget = budget});
    nn::Sequential net = SmallMlp(runtime.cpu(), 64);
    parallel.Replicate(net);
    nn::Adam adam(net.Parameters());
    const auto step = Capture(
        [&](const NDArray& x, const NDArray& y) { return TrainStep(net, adam, x, y); }, options);
    for (int turn = 0; turn < 3; ++turn) {
      step(RandomNormal(runtime.cpu(), {1001, 4}), RandomInt(runtime.cpu(), {1001}, 0, 3));
    }
    EXPECT_EQ(step.GraphText().starts_with("# fitted"), options.fit);
    return Weights(net);
  };
  const Floats plain = train(0, {});
  EXPECT_EQ(train(200'000, {.fit = true}), plain);
  EXPECT_EQ(train(200'000, {.fit = true, .keep_gradients = false}), plain);
}

TEST(Ranks, AccumulateAndClipAsOneProcessDoes) {
  ExpectSameAsOneProcess(false, 23, Execution::kEager, [](TrainingJob& job, const auto& batches) {
    for (const auto& [x, y] : batches) {
      const Record record;
      CrossEntropy(job.net(x), y).Backward({.accumulate = true});
    }
    nn::ClipGradNorm(job.net.Parameters(), 0.1);
    job.sgd.Step();
  });
}

TEST(Ranks, FollowParametersThatAreFrozenAndThawed) {
  for (const Execution execution : kExecutions) {
    ExpectSameAsOneProcess(false, 19, execution, [](TrainingJob& job, const auto& batches) {
      const nn::Parameter widest = job.net.Parameters()[2].parameter;
      widest.Freeze();
      job.Train(batches);
      widest.Unfreeze();
      job.Train(batches);
    });
  }
}

TEST(Ranks, StartFromRankZerosBFloat16Weights) {
  DataParallel parallel(kSmallBuckets);
  Runtime runtime({.seed = static_cast<uint64_t>(parallel.rank())});
  nn::Dense layer(3, {.in_features = 5});
  layer.FreezeAs(DType::kBFloat16);
  layer.Initialize(runtime.cpu());
  const Floats expected = OnRankZero(Weights(layer));
  parallel.Replicate(layer);
  EXPECT_EQ(Weights(layer), expected);
}

TEST(Ranks, AStepThatWasCapturedEarlierAveragesWhileTheJobLasts) {
  Runtime runtime;
  TrainingJob job(runtime, runtime.cpu(), 8, 1, Execution::kCaptured);
  NDArray x = RandomNormal(runtime.cpu(), {4, 2, 5, 5});
  const NDArray y = RandomInt(runtime.cpu(), {4}, 0, 3);
  job.step(x, y);
  for (int round = 0; round < 2; ++round) {
    DataParallel parallel;
    parallel.Replicate(job.net);
    x += parallel.rank();
    job.step(x, y);
    EXPECT_EQ(Weights(job.net), OnRankZero(Weights(job.net)));
  }
  const Floats before = Weights(job.net);
  job.step(x, y);
  EXPECT_NE(Weights(job.net), before);
}

TEST(Ranks, TakeWeightsAndStateThatOnlyRankZeroHas) {
  DataParallel parallel;
  Runtime runtime;
  nn::Sequential net("net");
  net.Add(nn::Dense(4));
  net.Add(nn::BatchNorm());
  net.Initialize(runtime.cpu());
  const NDArray x = RandomNormal(runtime.cpu(), {6, 3});
  if (parallel.rank() == 0) {
    const Record record;
    net(x);
  }
  parallel.Replicate(net);
  EXPECT_EQ(Values(net(x)), OnRankZero(Values(net(x))));
}

TEST(Ranks, ShareOutEveryRowOnceWhateverEachHasDrawn) {
  DataParallel parallel;
  Runtime runtime;
  TrainingJob job(runtime, runtime.cpu(), 8);
  parallel.Replicate(job.net);
  runtime.Seed(parallel.rank());
  const NDArray rows = FromVector<float>(runtime.cpu(), {1, 2, 4, 8, 16, 32, 64, 128, 256}, {9});
  double sum = 0;
  double batch = 5;
  for (const auto& [own] : parallel.Shard(io::Batches({rows}, {.size = 5}))) {
    EXPECT_LE(own.shape()[0], 3);
    sum += batch-- * parallel.Average(Mean(own).Item<double>());
  }
  EXPECT_NEAR(sum, 511, 1e-4);
  EXPECT_DOUBLE_EQ(parallel.Average(parallel.rank()), (parallel.size() - 1) / 2.0);
}

TEST(Ranks, DrawNumbersOfTheirOwnInAPassAndCountAlikeAfterABreak) {
  DataParallel parallel;
  Runtime runtime;
  TrainingJob job(runtime, runtime.cpu(), 1);
  parallel.Replicate(job.net);
  for (const auto& [x, y] : parallel.Shard(job.batches)) {
    const Floats noise = Values(RandomNormal(runtime.cpu(), x.shape()));
    EXPECT_EQ(noise == OnRankZero(noise), parallel.rank() == 0);
    EXPECT_EQ(parallel.Average(parallel.rank()), 0);
    break;
  }
  EXPECT_DOUBLE_EQ(parallel.Average(parallel.rank()), (parallel.size() - 1) / 2.0);
}

TEST(Ranks, AverageAParameterOfNoNetAndDoNotKeepIt) {
  DataParallel parallel;
  Runtime runtime;
  const Device cpu = runtime.cpu();
  {
    const nn::Parameter scale(cpu, "scale", {}, nn::Constant(parallel.rank() + 3));
    parallel.Replicate(scale);
    const Record record;
    (scale.value() * parallel.rank()).Backward();
    EXPECT_EQ(scale.value().Item<float>(), 3);
    EXPECT_EQ(scale.grad().Item<float>(), (parallel.size() - 1) / 2.0);
  }
  EXPECT_THAT(Owners(runtime.profiler().Live(cpu)),
              ::testing::Each(::testing::StartsWith("data_parallel:")));
}

TEST(Ranks, SendTheLastLayersGradientsBeforeTheFirstsAreComputed) {
  for (const Execution execution : {Execution::kEager, Execution::kCaptured}) {
    DataParallel parallel(kSmallBuckets);
    Runtime runtime({.threads = 1});
    TrainingJob job(runtime, runtime.cpu(), 8, 1, execution);
    parallel.Replicate(job.net);
    runtime.profiler().Start();
    job.Train(parallel.Shard(job.batches));
    const ScratchFolder folder;
    runtime.profiler().WriteTrace(folder.path() / "trace.json");
    const std::string trace = ContentsOf(folder.path() / "trace.json");
    const size_t first_layer = trace.find("convolution_weight_gradient");
    EXPECT_LT(trace.find("start_sum"), first_layer);
    EXPECT_LT(first_layer, trace.find("finish_sums"));
  }
}

TEST(Ranks, NameTheirBuffersAndPredictThem) {
  const auto rows_at_peak = [](bool dry_run, Execution execution) {
    DataParallel parallel(kSmallBuckets);
    Runtime runtime({.dry_run = dry_run});
    TrainingJob job(runtime, runtime.cpu(), 19, 1, execution);
    parallel.Replicate(job.net);
    job.Train(parallel.Shard(job.batches), 2);
    const uint64_t warm = runtime.cpu().memory().system_allocations;
    job.Train(parallel.Shard(job.batches));
    EXPECT_EQ(runtime.cpu().memory().system_allocations, warm);
    return runtime.profiler().AtPeak(runtime.cpu());
  };
  for (const Execution execution : kExecutions) {
    const std::vector<Allocation> rows = rows_at_peak(false, execution);
    EXPECT_THAT(Owners(rows),
                IsSupersetOf({"data_parallel:bucket0/workspace", "data_parallel:bucket1/workspace",
                              "data_parallel:share/workspace", "data_parallel:turn/workspace"}));
    EXPECT_EQ(rows, rows_at_peak(true, execution));
  }
}

TEST(Ranks, RefuseMisuseAndGoOn) {
  EXPECT_THROW_WITH(DataParallel({.timeout_seconds = 0}), InvalidArgument, "timeout_seconds is 0");
  DataParallel parallel;
  EXPECT_THROW_WITH(DataParallel(), Error, "already has a DataParallel");
  Runtime runtime;
  TrainingJob job(runtime, runtime.cpu(), 8);
  EXPECT_THROW_WITH(job.Train(parallel.Shard(job.batches)), InvalidArgument, "Replicate a net");
  nn::Dense fresh(2);
  EXPECT_THROW_WITH(parallel.Replicate(fresh), InvalidArgument, "Initialize its net first");
  parallel.Replicate(job.net);
  Runtime other;
  fresh.Initialize(other.cpu());
  EXPECT_THROW_WITH(parallel.Replicate(fresh), InvalidArgument, "not on the device and Runtime");
  EXPECT_THROW_WITH(Capture([&] { parallel.Average(1); })(), InvalidArgument, "Average");
  job.Train(parallel.Shard(job.batches));
  EXPECT_EQ(Weights(job.net), OnRankZero(Weights(job.net)));
}

}  // namespace
}  // namespace tally::testing
