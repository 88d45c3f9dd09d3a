// What keep_gradients = false does to a graph.
#pragma once

#include <span>

#include "tally/graph/fit/schedule.h"

namespace tally::internal {

// Moves each of `gradients`, which are inputs that nothing needs afterwards, to a temporary from
// the call on that overwrites it. Zeros are written only when they are needed.
Schedule MakeTemporary(Schedule schedule, std::span<const StorageId> gradients);

// Updates each parameter whose gradient is a temporary as soon as nothing later reads either, or
// can fail. A step stays all or nothing: whatever would have stopped it stops each of its parts.
Schedule UpdateEarly(Schedule schedule);

}  // namespace tally::internal
