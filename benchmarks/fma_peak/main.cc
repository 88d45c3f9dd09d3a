// fma_peak THREADS
//
// Prints the float32 GFLOP/s that so many threads reach with nothing but multiply-adds.

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/fma_peak/main.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tally::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Of one thread, over a few milliseconds.
double MeasureGigaflops() {
  constexpr int kChains = 12;  // Enough to hide the latency, and few enough for the registers.
  constexpr int kRounds = 2'000'000;
  const hn::ScalableTag<float> d;
  volatile float unknown = 0.5F;
  const auto factor = hn::Set(d, unknown);
  hn::Vec<decltype(d)> sums[kChains];
  for (auto& sum : sums) sum = hn::Set(d, unknown);

  const auto begin = std::chrono::steady_clock::now();
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(12)
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (const auto& sum : sums) unknown = hn::GetLane(sum);
  const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - begin;
  return 2.0 * kRounds * kChains * static_cast<double>(hn::Lanes(d)) / took.count();
}

}  // namespace tally::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::bench {

HWY_EXPORT(MeasureGigaflops);

// The median of several measurements on the `index`th core that this process may use.
double PeakOnCore(int index) {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  int core = -1;
  for (int left = index % CPU_COUNT(&allowed); left >= 0; left -= CPU_ISSET(core, &allowed)) ++core;
  cpu_set_t own{};
  CPU_SET(core, &own);
  sched_setaffinity(0, sizeof own, &own);

  std::vector<double> rates(21);
  for (double& rate : rates) rate = HWY_DYNAMIC_DISPATCH(MeasureGigaflops)();
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

}  // namespace tally::bench

int main(int argc, char** argv) {
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1 || threads > CPU_SETSIZE) {
    std::fputs("usage: fma_peak THREADS\n", stderr);
    return 2;
  }
  std::vector<double> peaks(threads);
  {
    std::vector<std::jthread> running(threads);
    for (int i = 0; i < threads; ++i) {
      running[i] = std::jthread([&peaks, i] { peaks[i] = tally::bench::PeakOnCore(i); });
    }
  }
  std::printf("%.1f\n", std::reduce(peaks.begin(), peaks.end()));
}
#endif
