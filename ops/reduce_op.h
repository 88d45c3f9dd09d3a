#pragma once

#include <bitset>

#include "tally/imperative/operator.h"

namespace tally {
class NDArray;
}  // namespace tally

namespace tally::internal {

// Gives `input` the sum of `gradient` over the axes that broadcasting added or stretched.
void SetSummed(Backprop& backprop, int input, NDArray gradient);

}  // namespace tally::internal
