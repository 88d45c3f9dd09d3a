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

// Repeats `step` for a quarter of `seconds` to warm up, then for `seconds` on the clock. The
// first part has at least one step, and the second three.
Timing Time(const std::function<void()>& step, double seconds);

Timing TimeOnce(const std::function<void()>& step);

}  // namespace tally::bench
