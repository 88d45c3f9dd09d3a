#pragma once

#include <cstdint>
#include <functional>

#include "tally/ndarray/runtime.h"

namespace tally {

// A batch B for which `program` stays within options.memory_budget, where for B + 1 it does not; 0
// if it does not for 1. It calls `program` on a new dry Runtime about 2 log2(B) times, with batches
// up to 2 B but never above `at_most`, which it returns if that fits.
int64_t LargestBatch(RuntimeOptions options,
                     const std::function<void(Runtime&, int64_t batch)>& program,
                     int64_t at_most = INT64_MAX);

}  // namespace tally
