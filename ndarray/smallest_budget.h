#pragma once

#include <cstddef>
#include <functional>

#include "tally/ndarray/runtime.h"

namespace tally {

// A memory_budget of whole MiB within which `program` runs, where a MiB less does not. It calls
// `program` on a new dry Runtime about 2 log2(MiB) times. The budget in `options` is ignored.
size_t SmallestBudget(RuntimeOptions options, const std::function<void(Runtime&)>& program);

}  // namespace tally
