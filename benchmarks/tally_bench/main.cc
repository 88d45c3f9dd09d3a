// tally_bench WORKLOAD THREADS [SECONDS] [--eager]
//
// Times a workload's steps, each until the engine is idle, and prints the JSON line that
// libtorch_bench prints.

#include <tally/tally.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "benchmarks/tally_bench/timing.h"
#include "benchmarks/tally_bench/workloads.h"

namespace tally::bench {
namespace {

constexpr int kMostThreads = 1024;
constexpr double kMostSeconds = 24 * 60 * 60;

struct Arguments {
  Workload workload;
  int threads = 0;
  double seconds = 2;
  Execution execution = Execution::kCaptured;
};

std::optional<Arguments> Parse(std::vector<char*> words) {
  const bool eager = std::erase(words, std::string_view("--eager")) > 0;
  if (words.size() != 3 && words.size() != 4) return std::nullopt;
  const auto workload = std::ranges::find(Workloads(), words[1], &Workload::name);
  if (workload == Workloads().end()) return std::nullopt;

  Arguments arguments{.workload = *workload};
  if (eager) arguments.execution = Execution::kEager;
  const bool valid = absl::SimpleAtoi(words[2], &arguments.threads) &&
                     (words.size() == 3 || absl::SimpleAtod(words[3], &arguments.seconds)) &&
                     arguments.threads >= 1 && arguments.threads <= kMostThreads &&
                     arguments.seconds > 0 && arguments.seconds <= kMostSeconds;
  return valid ? std::optional(arguments) : std::nullopt;
}

void PrintUsage() {
  std::cerr << "usage: tally_bench WORKLOAD THREADS [SECONDS] [--eager]\n  WORKLOAD ";
  for (const Workload& workload : Workloads()) std::cerr << ' ' << workload.name;
  std::cerr << "\n  THREADS   1 to " << kMostThreads << "\n  SECONDS   above 0, at most "
            << kMostSeconds << "; by default " << Arguments().seconds
            << "\n  --eager   do not capture the step; tiny_op is never captured\n";
}

void Report(const Arguments& arguments, const Timing& timing, double loss) {
  absl::PrintF(R"({"framework":"tally","workload":"%s","threads":%d,"steps":%d)",
               arguments.workload.name, arguments.threads, timing.steps);
  absl::PrintF(R"(,"median_us":%.2f,"min_us":%.2f,"p90_us":%.2f)", timing.median_us, timing.min_us,
               timing.p90_us);
  absl::PrintF(R"(,"peak_rss_mib":%.1f,"page_faults_per_step":%.1f,"loss":%.4g)",
               timing.peak_rss_mib, timing.page_faults_per_step, loss);
  if (const int ops = arguments.workload.ops_per_step; ops > 0) {
    absl::PrintF(R"(,"ns_per_op":%.1f)", 1000 * timing.median_us / ops);
  }
  absl::PrintF("}\n");
}

void Run(const Arguments& arguments) {
  Runtime runtime({.threads = arguments.threads, .seed = 1});
  const Step step = arguments.workload.prepare(runtime.cpu(), arguments.execution);
  NDArray loss;
  const Timing timing = Time(
      [&] {
        loss = step();
        runtime.WaitAll();
      },
      arguments.seconds);

  const auto last_loss = loss.Item<double>();
  if (!std::isfinite(last_loss)) throw Error("training diverged, so the times mean nothing");
  Report(arguments, timing, last_loss);
}

}  // namespace
}  // namespace tally::bench

int main(int argc, char** argv) try {
  const auto arguments = tally::bench::Parse(std::vector(argv, argv + argc));
  if (!arguments) {
    tally::bench::PrintUsage();
    return 2;
  }
  tally::bench::Run(*arguments);
} catch (const tally::Error& error) {
  std::cerr << "tally_bench: " << error.what() << '\n';
  return 1;
}
