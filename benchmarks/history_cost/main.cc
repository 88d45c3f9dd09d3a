// history_cost [--threads N] [--rounds N]
//
// How much slower a training step is while the profiler keeps a history. Short rounds with and
// without one alternate in one process, so that a busy machine slows both alike.

#include <tally/tally.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "benchmarks/tally_bench/workloads.h"

ABSL_FLAG(int, threads, 2, "Threads to compute on");
ABSL_FLAG(int, rounds, 200, "Pairs of rounds, one with a history and one without");

namespace tally::bench {
namespace {

double Quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size()))];
}

// A workload on a runtime of its own.
class Trainer {
 public:
  Trainer(std::string_view name, Execution execution)
      : step_(std::ranges::find(Workloads(), name, &Workload::name)
                  ->prepare(runtime_.cpu(), execution, {})) {}

  Profiler& profiler() { return runtime_.profiler(); }

  // The mean step's microseconds.
  double Round(int steps) {
    const auto begin = std::chrono::steady_clock::now();
    for (int i = 0; i < steps; ++i) {
      step_();
      runtime_.WaitAll();
    }
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - begin)
               .count() /
           steps;
  }

 private:
  Runtime runtime_{{.threads = absl::GetFlag(FLAGS_threads), .seed = 1}};
  Step step_;
};

// For each pair of rounds, the time of `with` over that of `without`.
std::vector<double> Ratios(Trainer& with, Trainer& without, int steps) {
  with.profiler().Start();  // One long history, so that its page faults count.
  std::vector<double> ratios(absl::GetFlag(FLAGS_rounds));
  for (double& ratio : ratios) {
    const double plain = without.Round(steps);
    ratio = with.Round(steps) / plain;
  }
  with.profiler().Stop();
  // A full history would cost less.
  if (with.profiler().TimeTable().ends_with("dropped.\n")) throw Error("the history was full");
  return ratios;
}

void Compare(std::string_view name, Execution execution, int steps) {
  // Where their arrays happen to lie makes two runtimes differ by a few percent, so they swap
  // roles.
  Trainer one(name, execution);
  Trainer other(name, execution);
  std::vector<double> ratios = Ratios(one, other, steps);
  const std::vector<double> swapped = Ratios(other, one, steps);
  for (size_t i = 0; i < ratios.size(); ++i) ratios[i] = std::sqrt(ratios[i] * swapped[i]);
  absl::PrintF("%s %-8s %8.1f us a step, with history x %.3f (quartiles %.3f and %.3f)\n", name,
               execution == Execution::kEager ? "eager" : "captured", one.Round(steps),
               Quantile(ratios, 0.5), Quantile(ratios, 0.25), Quantile(ratios, 0.75));
}

void CompareAll() {
  if (absl::GetFlag(FLAGS_rounds) < 1) throw InvalidArgument("--rounds must be at least 1");
  for (const Execution execution : {Execution::kEager, Execution::kCaptured}) {
    Compare("mnist_mlp", execution, /*steps=*/5);
    Compare("gluon_mlp", execution, /*steps=*/40);
  }
}

}  // namespace
}  // namespace tally::bench

int main(int argc, char** argv) try {
  absl::ParseCommandLine(argc, argv);
  tally::bench::CompareAll();
} catch (const tally::Error& error) {
  std::cerr << "history_cost: " << error.what() << '\n';
  return 1;
}
