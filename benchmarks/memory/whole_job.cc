// whole_job decoder|recurrent [--small] [--eager]
//
// Runs a job that saves and loads weights, trains on changing lengths, and resumes from a
// checkpoint, under the budget that a dry run of it gives. It prints the predicted, booked and
// resident memory, and exits with 1 if the last has grown by more than the budget, 2% and 32 MiB.

#include <tally/tally.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "benchmarks/memory/language_models.h"
#include "tally/profiler/process_memory.h"

ABSL_FLAG(bool, small, false, "A job of a few seconds");
ABSL_FLAG(bool, eager, false, "Does not capture the step");

namespace tally::bench {
namespace {

struct Job {
  std::function<std::unique_ptr<nn::Block>()> make_net;
  int64_t words = 0;
  std::vector<Shape> batches;
};

Job DecoderJob(bool small) {
  const DecoderSizes sizes = small ? DecoderSizes{.width = 192, .layers = 1} : DecoderSizes();
  const int64_t length = small ? 16 : 128;
  return {[sizes] { return std::make_unique<Decoder>(sizes); },
          sizes.words,
          {{4, length}, {3, length - 5}, {4, length}}};
}

Job RecurrentJob(bool small) {
  Job job{[] { return std::make_unique<RecurrentModel>(); }, kByteValues};
  const int64_t longest = small ? 40 : 600;
  for (int64_t step = 0; step < longest; step += 2) {
    job.batches.push_back({1 + step * 37 % longest, 32});
  }
  return job;
}

void RunJob(const Job& job, Runtime& runtime, const std::filesystem::path& file) {
  const Device cpu = runtime.cpu();
  const std::unique_ptr<nn::Block> net = job.make_net();
  net->Initialize(cpu);
  (*net)(RandomInt(cpu, {1, 1}, 0, job.words));  // It gives every parameter its shape.
  net->Save(file);
  net->Load(file);

  nn::AdamW optimizer(net->Parameters());
  std::function<void(const NDArray&)> step = [&](const NDArray& words) {
    const Record record;
    CrossEntropy((*net)(words), Reshape(words, {-1})).Backward();
    nn::ClipGradNorm(net->Parameters(), 1);
    optimizer.Step();
  };
  if (!absl::GetFlag(FLAGS_eager)) step = Capture(step);
  for (const Shape& batch : job.batches) step(RandomInt(cpu, batch, 0, job.words));

  nn::Checkpoint checkpoint(runtime);
  checkpoint.Track("net", *net).Track("optimizer", optimizer);
  checkpoint.Save(file);
  checkpoint.Load(file);
  step(RandomInt(cpu, job.batches.front(), 0, job.words));
  runtime.WaitAll();
}

double MiB(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

bool KeepsThePromise(const std::string& name, const Job& job) {
  const auto file =
      std::filesystem::temp_directory_path() / absl::StrFormat("whole_job_%d", getpid());
  const absl::Cleanup remove_file = [&] { std::filesystem::remove(file); };
  const size_t before = internal::ProcessMemory::Measure().resident;
  const size_t budget = [&] {
    Runtime dry({.dry_run = true});
    RunJob(job, dry, file);
    return dry.cpu().memory().peak_bytes;
  }();
  Runtime runtime({.memory_budget = budget});
  RunJob(job, runtime, file);

  const double resident = MiB(internal::ProcessMemory::Measure().peak_resident - before);
  const double promised = 1.02 * MiB(budget) + 32;
  std::cout << absl::StrFormat("%-10s %9s %9s %9s %9s\n", "MiB", "predicted", "booked", "resident",
                               "promised")
            << absl::StrFormat("%-10s %9.1f %9.1f %9.1f %9.1f\n", name, MiB(budget),
                               MiB(runtime.cpu().memory().peak_bytes), resident, promised);
  return resident <= promised;
}

}  // namespace
}  // namespace tally::bench

int main(int argc, char** argv) try {
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  const std::string name = arguments.size() == 2 ? arguments[1] : "";
  if (name != "decoder" && name != "recurrent") {
    std::cerr << "usage: whole_job decoder|recurrent [--small] [--eager]\n";
    return 2;
  }
  const auto make_job = name == "decoder" ? tally::bench::DecoderJob : tally::bench::RecurrentJob;
  return tally::bench::KeepsThePromise(name, make_job(absl::GetFlag(FLAGS_small))) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "whole_job: " << error.what() << '\n';
  return 1;
}
