#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/common/shape_rules.h"

namespace tally::internal {

// A line is the elements along an axis. A bundle is up to this many that lie side by side.
inline constexpr int64_t kBundleLines = 64;

// Calls body(outer, first, count) for each bundle of a row-major array, in parallel.
inline void ForEachBundle(const Parallel& parallel, const AxisSplit& split,
                          absl::FunctionRef<void(int64_t, int64_t, int64_t)> body) {
  const int64_t elements = split.length * std::min(split.inner, kBundleLines);
  if (elements == 0) return;
  const int64_t across = DivideUp(split.inner, kBundleLines);
  const int64_t grain = DivideUp(kTaskElements / 2, elements);
  parallel.ForRanges(split.outer * across, grain, [&](int64_t begin, int64_t end) {
    for (int64_t bundle = begin; bundle < end; ++bundle) {
      const int64_t first = bundle % across * kBundleLines;
      body(bundle / across, first, std::min(kBundleLines, split.inner - first));
    }
  });
}

}  // namespace tally::internal
