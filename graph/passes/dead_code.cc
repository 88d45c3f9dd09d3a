#include <algorithm>
#include <utility>

#include "tally/graph/passes/passes.h"

namespace tally::internal {
namespace {

bool IsObservable(const Ir& ir, const Node& node) {
  if (node.is_view()) return false;
  const OpTraits traits = node.op->traits();
  return !traits.pure() || traits.checks_indices || IsNamedByUser(node) ||
         std::ranges::any_of(node.outputs, [&](ValueId output) {
           return ir.StorageOf(output).kind == Storage::Kind::kBorrowed;
         });
}

}  // namespace

Ir RemoveDeadCode(Ir ir) {
  // From the end, so that all users of a value are settled before its producer.
  std::vector<bool> live(ir.nodes.size());
  const auto is_needed = [&](ValueId id) {
    const Value& value = ir.values[id];
    return value.escapes ||
           std::ranges::any_of(value.users, [&](NodeId user) { return live[user]; });
  };
  for (size_t node = ir.nodes.size(); node-- > 0;) {
    live[node] =
        IsObservable(ir, ir.nodes[node]) || std::ranges::any_of(ir.nodes[node].outputs, is_needed);
  }
  if (std::ranges::count(live, false) == 0) return ir;
  std::vector<Node> kept;
  kept.reserve(live.size());
  for (size_t node = 0; node < live.size(); ++node) {
    if (live[node]) kept.push_back(std::move(ir.nodes[node]));
  }
  ir.nodes = std::move(kept);
  return Link(std::move(ir));
}

}  // namespace tally::internal
