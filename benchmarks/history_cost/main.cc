// history_cost [--threads N] [--rounds N]
//
// How much slower a training step is while the profiler keeps a history. Short rounds with and
// without one alternate in one process, so that a busy machine slows both alike.

#include <tally/tally.h>

#include <algorithm>
#include <chrono>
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

// The median step's microseconds.
double Round(Runtime& runtime, const Step& step, int steps, bool with_history) {
  if (with_history) runtime.profiler().Start();
  std::vector<double> times(steps);
  for (double& time : times) {
    const auto begin = std::chrono::steady_clock::now();
    step();
    runtime.WaitAll();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - begin).count();
  }
  runtime.profiler().Stop();
  return Quantile(times, 0.5);
}

void Compare(std::string_view name, Execution execution, int steps) {
  Runtime runtime({.threads = absl::GetFlag(FLAGS_threads), .seed = 1});
  const Step step =
      std::ranges::find(Workloads(), name, &Workload::name)->prepare(runtime.cpu(), execution);
  Round(runtime, step, steps, /*with_history=*/true);
  // Every round makes as many events as this one, and a full history would cost less.
  if (runtime.profiler().TimeTable().ends_with("dropped.\n")) throw Error("the history was full");

  std::vector<double> plain;
  std::vector<double> ratios;
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    const bool history_first = round % 2 == 0;
    const double first = Round(runtime, step, steps, history_first);
    const double second = Round(runtime, step, steps, !history_first);
    plain.push_back(history_first ? second : first);
    ratios.push_back(history_first ? first / second : second / first);
  }
  absl::PrintF("%s %-8s %8.1f us a step, with history x %.3f (quartiles %.3f and %.3f)\n", name,
               execution == Execution::kEager ? "eager" : "captured", Quantile(plain, 0.5),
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
