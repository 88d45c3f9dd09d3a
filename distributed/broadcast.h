// Makes the other ranks like rank 0.
#pragma once

#include "tally/distributed/group.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/nn/parameter.h"

namespace tally::internal {

// One that has no values yet gets the key from which rank 0 will draw them.
void BroadcastParameter(Group& group, const nn::Parameter& parameter);

void BroadcastRandomState(Group& group, std::string what, RandomSource& random);

}  // namespace tally::internal
