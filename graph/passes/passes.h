// A pass is a pure function from a linked Ir to a linked Ir, and changes no bit of any result.
#pragma once

#include "tally/graph/ir/ir.h"

namespace tally::internal {

// Runs the passes below, in order.
Ir Optimize(Ir ir);

// Removes the nodes whose work nobody could observe. One that the user has named stays, and so does
// one that draws random numbers or could report a bad index.
Ir RemoveDeadCode(Ir ir);

}  // namespace tally::internal
