#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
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

  SmallVector<Member, 2> members;
  size_t bytes = 0;
  NodeId last = 0;  // The number of nodes if it escapes, and -1 for an input that nothing uses.
};

// For each storage, the last node that uses it, by the same convention.
std::vector<NodeId> LastUses(const Ir& ir);

// May veto that the first output of a node takes the memory of its input with this index.
using DonationRule = absl::FunctionRef<bool(const Node& node, int input)>;
inline bool AllowsAny(const Node& /*node*/, int /*input*/) { return true; }

// Whether the first output of `node` may be written over all of `storage`, however often it is
// read.
bool CanTakeOver(const Ir& ir, const Node& node, StorageId storage,
                 DonationRule allows = AllowsAny);

// Of the donated inputs and the temporaries, in the order in which they begin. An output takes over
// an input that has no later use wherever eager code could, and `allows` agrees.
std::vector<LiveRange> FindLiveRanges(const Ir& ir, DonationRule allows = AllowsAny);

// For each node from `begin` on, the bytes of the `ranges` that are live then.
template <typename Ranges, typename SizeFor = std::identity>
std::vector<int64_t> LiveBytes(const Ranges& ranges, NodeId begin, NodeId end,
                               const SizeFor& size_for = {}) {
  std::vector<int64_t> live(end - begin + 2);
  for (const LiveRange& range : ranges) {
    const auto bytes = static_cast<int64_t>(size_for(range.bytes));
    live[range.first() - begin] += bytes;
    live[range.last + 1 - begin] -= bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

inline std::vector<int64_t> LiveBytes(const Ir& ir) {
  return LiveBytes(FindLiveRanges(ir), 0, static_cast<NodeId>(ir.nodes.size()));
}

}  // namespace tally::internal
