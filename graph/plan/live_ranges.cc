#include "tally/graph/plan/live_ranges.h"

#include <algorithm>
#include <iterator>

#include "tally/imperative/invoke.h"

namespace tally::internal {

bool CanTakeOver(const Ir& ir, const Node& node, StorageId storage, DonationRule allows) {
  const TensorSpec& result = ir.values[node.outputs.front()].spec;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Value& input = ir.values[node.inputs[i]];
    if (input.storage != storage) continue;
    if (!IsDonatable(*node.op, i, input.spec, ir.storages[storage].bytes, result) ||
        !allows(node, i)) {
      return false;
    }
  }
  return result.bytes() == ir.StorageOf(node.outputs.front()).bytes;
}

std::vector<NodeId> LastUses(const Ir& ir) {
  std::vector<NodeId> last(ir.storages.size(), -1);
  for (const Value& value : ir.values) {
    NodeId& use = last[value.storage];
    use = std::max({use, value.producer, value.users.empty() ? -1 : value.users.back(),
                    value.escapes ? static_cast<NodeId>(ir.nodes.size()) : -1});
  }
  for (NodeId node = 0; node < std::ssize(ir.nodes); ++node) {
    if (ir.nodes[node].workspace != kNoId) last[ir.nodes[node].workspace] = node;
  }
  return last;
}

std::vector<LiveRange> FindLiveRanges(const Ir& ir, DonationRule allows) {
  const std::vector<NodeId> last = LastUses(ir);
  std::vector<LiveRange> ranges;
  std::vector<int> range_of(ir.storages.size(), kNoId);
  const auto place = [&](StorageId storage, NodeId time, int range = kNoId) {
    if (ir.storages[storage].kind == Storage::Kind::kBorrowed || range_of[storage] != kNoId) return;
    if (range == kNoId) {
      range = static_cast<int>(ranges.size());
      ranges.push_back({.bytes = ir.storages[storage].bytes});
    }
    range_of[storage] = range;
    ranges[range].members.push_back({storage, time});
    ranges[range].last = last[storage];
  };
  for (const ValueId input : ir.inputs) place(ir.values[input].storage, 0);
  for (NodeId time = 0; time < std::ssize(ir.nodes); ++time) {
    const Node& node = ir.nodes[time];
    if (node.is_view()) continue;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const StorageId donor = ir.values[node.inputs[i]].storage;
      if (range_of[donor] == kNoId || last[donor] != time || !node.op->MayOverwrite(i)) continue;
      if (!CanTakeOver(ir, node, donor, allows)) continue;
      place(ir.values[node.outputs.front()].storage, time, range_of[donor]);
      break;
    }
    for (const ValueId output : node.outputs) place(ir.values[output].storage, time);
    if (node.workspace != kNoId) place(node.workspace, time);
  }
  return ranges;
}

}  // namespace tally::internal
