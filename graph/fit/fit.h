#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "tally/graph/plan/plan.h"
#include "tally/ndarray/runtime_state.h"

namespace tally::internal {

// A graph after its passes, with its plan.
struct Planned {
  Ir ir;
  Plan plan;
  size_t need_bytes = plan.peak_bytes;  // All that a run takes from the pool.
  size_t quicker_bytes = SIZE_MAX;      // The least that any quicker plan needs.
  std::string explanation;              // Lines of comment for the graph's text.
};

// The device's budget, and how much of it is taken apart from a run.
struct Room {
  bool Holds(size_t bytes) const { return taken <= budget && bytes <= budget - taken; }

  size_t budget = SIZE_MAX;
  size_t taken = 0;
};

// Slices and recomputes `traced`, which needs more than `room` as `plain`, at the least estimated
// time. `finish` fuses and plans a graph as one stage. The plans that it may choose from do not
// depend on the room, so one that fits a smaller room is found for a larger. If none fits, it
// throws OutOfMemory with the smallest budget that would do.
Planned Fit(const Ir& traced, Planned plain, DeviceState& device, const Room& room,
            absl::FunctionRef<Planned(Ir)> finish);

}  // namespace tally::internal
