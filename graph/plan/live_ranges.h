#pragma once

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/graph/ir/ir.h"

namespace tally::internal {

// Storages that share one piece of memory, each written in place over the one before. Times number
// the nodes, and both ends are included.
struct LiveRange {
  struct Member {
    StorageId storage = kNoId;
    NodeId from = 0;
  };

  NodeId first() const { return members.front().from; }

  std::vector<Member> members;
  size_t bytes = 0;
  NodeId last = 0;  // The number of nodes if it escapes, and -1 for an input that nothing uses.
};

// For each storage, the last node that uses it, by the same convention.
std::vector<NodeId> LastUses(const Ir& ir);

// May veto that the first output of a node takes the memory of its input with this index.
using DonationRule = absl::FunctionRef<bool(const Node& node, int input)>;

// Whether the first output of `node` may be written over all of `storage`, however often it is
// read.
bool CanTakeOver(const Ir& ir, const Node& node, StorageId storage, DonationRule allows);

// Of the donated inputs and the temporaries, in the order in which they begin. An output takes over
// an input that has no later use wherever eager code could, and `allows` agrees.
std::vector<LiveRange> FindLiveRanges(const Ir& ir, DonationRule allows);

}  // namespace tally::internal
