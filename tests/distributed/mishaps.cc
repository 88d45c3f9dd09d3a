// A training program in which something befalls rank 1. job_test.cc looks at how the job ends.

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "tests/distributed/training_job.h"

namespace tally::testing {
namespace {

struct WithoutGradient : CustomOperator {
  WithoutGradient() : CustomOperator("without_gradient") {}
  void Run(const KernelArrays& arrays) const override {
    std::ranges::copy(arrays.input<float>(0), arrays.output<float>(0).begin());
  }
};

// At its very end, when the buckets are on their way.
void ThrowInBackward(TrainingJob& job, const NDArray& x, const NDArray& y) {
  NDArray leaf = x.Clone();
  leaf.AttachGrad();
  const Record record;
  EXPECT_ANY_THROW(
      CrossEntropy(job.net(ApplyOperator(WithoutGradient(), {leaf})[0]), y).Backward());
}

void TrainWithMishap(std::string_view mishap, const std::filesystem::path& folder) {
  DataParallel parallel({.bucket_bytes = 256, .timeout_seconds = mishap == "stall" ? 1.0 : 30.0});
  const auto befalls = [&](std::string_view kind) {
    return mishap == kind && parallel.rank() == 1;
  };
  Runtime runtime({.threads = 2});
  const Device device = Runtime::GpuCount() < 2
                            ? runtime.cpu()
                            : runtime.gpu(befalls("same_gpu") ? 0 : parallel.rank());
  TrainingJob job(runtime, device, befalls("more_data") ? 27 : 19, 1,
                  mishap == "captured_bad_label" ? Execution::kCaptured : Execution::kEager);

  int epoch = 0;
  nn::Checkpoint checkpoint(runtime);
  checkpoint.Track("net", job.net).Track("sgd", job.sgd).Track("epoch", epoch);
  if (std::filesystem::exists(folder / "checkpoint")) checkpoint.Load(folder / "checkpoint");
  parallel.Replicate(job.net);
  if (parallel.rank() == 0) std::cout << "starting at epoch " << epoch << std::endl;

  while (epoch < 4) {
    for (auto [x, y] : parallel.Shard(job.batches)) {
      if (epoch == 2 && x.shape()[0] < TrainingJob::kBatch / 2) {  // The last batch of the pass.
        if (befalls("kill")) std::raise(SIGKILL);
        if (befalls("exit")) std::exit(0);
        if (befalls("return")) return;
        if (befalls("stall")) std::this_thread::sleep_for(std::chrono::hours(1));
        if (befalls("bad_label") || befalls("captured_bad_label")) y = y * 0 + 5;
        if (befalls("backward_throws")) ThrowInBackward(job, x, y);
        if (befalls("freeze")) job.net.Parameters().back().parameter.Freeze();
        if (befalls("out_of_memory")) device.SetMemoryBudget(1);
      }
      job.step(x, y);
    }
    ++epoch;
    if (parallel.rank() == 0) checkpoint.Save(folder / "checkpoint");
  }
}

}  // namespace
}  // namespace tally::testing

// `ranks MISHAP FOLDER` trains; with GoogleTest's flags alone, it runs the tests of ranks.cc.
int main(int argc, char** argv) try {
  testing::InitGoogleMock(&argc, argv);
  if (argc != 3) return RUN_ALL_TESTS();
  tally::testing::TrainWithMishap(argv[1], argv[2]);
} catch (const tally::Error& error) {
  std::cerr << std::string("caught: ") + error.what() + '\n';
  return 1;
}
