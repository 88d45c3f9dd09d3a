#pragma once

#include <cstdint>

#include "tally/graph/fit/schedule.h"

namespace tally::internal {

// Cuts what would tie a backward pass to the whole forward pass: a mean loss becomes a loss for
// each row, and the first gradient no longer waits for the loss. A loss that fails still fails
// every gradient.
Schedule PrepareForSlices(Schedule schedule);

struct Sliced {
  Schedule schedule;
  bool has_coarsened = false;  // Whether any loop has.
};

// Runs the loops around the largest values in about `slices` slices each. Where a loop has fewer
// units than that, as a small batch of long sequences has, loops inside each slice make up the
// rest.
Sliced SliceCalls(Schedule schedule, int64_t slices, bool may_coarsen);

}  // namespace tally::internal
