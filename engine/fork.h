#pragma once

namespace tally::internal {

// How many forks lie between this process and the one that first called this. State that noted
// another value belongs to an ancestor, and so do its threads.
int ForkDepth();

}  // namespace tally::internal
