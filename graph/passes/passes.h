// A pass is a pure function from a linked Ir to a linked Ir, and changes no bit of any result.
#pragma once

#include "tally/graph/ir/ir.h"

namespace tally::internal {

// Removes the nodes whose work nobody could observe. One that the user has named stays, and so does
// one that draws random numbers or could report a bad index.
Ir RemoveDeadCode(Ir ir);

// Joins elementwise calls into a ChainOp wherever the values between them can vanish. It has the
// label of the last. Neither this pass nor the next raises the peak of memory.
Ir FuseChains(Ir ir);

// Joins a chain, or one elementwise call, and the Producer that makes the last of its inputs into
// an EpilogueOp, which has the producer's label.
Ir FuseEpilogues(Ir ir);

// In the order in which they run.
inline constexpr Ir (*kPasses[])(Ir) = {RemoveDeadCode, FuseChains, FuseEpilogues};

}  // namespace tally::internal
