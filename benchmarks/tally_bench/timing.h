#pragma once

#include <cstddef>
#include <functional>

namespace tally::bench {

struct Timing {
  size_t steps;
  double median_us;
  double min_us;
  double p90_us;
  double peak_rss_mib;  // Of the whole process.
  double page_faults_per_step;
};

// Repeats `step` for a quarter of `seconds` to warm up, then for `seconds` on the clock. Either
// part has at least five steps.
Timing Time(const std::function<void()>& step, double seconds);

}  // namespace tally::bench
