#pragma once

#include <span>
#include <vector>

#include "tally/graph/plan.h"

namespace tally::internal {

// Joins elementwise calls that follow each other in one scope, where nothing else needs the values
// between them, and the user has not named those. The joined call has the label of the last.
std::vector<TracedCall> FuseElementwise(std::vector<TracedCall> calls,
                                        std::span<const Lifetime> lifetimes);

}  // namespace tally::internal
