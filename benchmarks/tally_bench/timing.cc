#include "benchmarks/tally_bench/timing.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "tally/profiler/process_memory.h"

namespace tally::bench {
namespace {

constexpr size_t kFewestSteps = 3;

// The microseconds of each step.
std::vector<double> Repeat(const std::function<void()>& step, double seconds, size_t fewest) {
  using Clock = std::chrono::steady_clock;
  const auto stop = Clock::now() + std::chrono::duration<double>(seconds);
  std::vector<double> times;
  Clock::time_point end;
  do {
    const Clock::time_point begin = Clock::now();
    step();
    end = Clock::now();
    times.push_back(std::chrono::duration<double, std::micro>(end - begin).count());
  } while (end < stop || times.size() < fewest);
  return times;
}

rusage ProcessUsage() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage;
}

Timing Measure(const std::function<void()>& step, double seconds, size_t fewest) {
  const auto earlier_faults = ProcessUsage().ru_minflt;
  std::vector<double> times = Repeat(step, seconds, fewest);
  const rusage usage = ProcessUsage();

  std::ranges::sort(times);
  const size_t steps = times.size();
  return {.steps = steps,
          .median_us = times[steps / 2],
          .min_us = times.front(),
          .p90_us = times[steps * 9 / 10],
          .peak_rss_mib =
              static_cast<double>(internal::ProcessMemory::Measure().peak_resident) / (1 << 20),
          .page_faults_per_step =
              static_cast<double>(usage.ru_minflt - earlier_faults) / static_cast<double>(steps)};
}

}  // namespace

Timing Time(const std::function<void()>& step, double seconds) {
  Repeat(step, seconds / 4, 1);
  return Measure(step, seconds, kFewestSteps);
}

Timing TimeOnce(const std::function<void()>& step) { return Measure(step, 0, 1); }

}  // namespace tally::bench
