#include "tally/graph/passes/fuse.h"

#include <iterator>
#include <utility>

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/fused/chain.h"

namespace tally::internal {

std::vector<DType> TypesOf(const Ir& ir, const Ids& values) {
  std::vector<DType> types;
  types.reserve(values.size());
  for (const ValueId value : values) types.push_back(ir.values[value].spec.dtype);
  return types;
}

bool IsFusable(const Ir& ir, const Node& node) {
  if (node.is_view() || !node.op->formula()) return false;
  const TensorSpec& result = ir.values[node.outputs.front()].spec;
  if (result.size() == 0 || !Chain::CanCompute(*node.op, TypesOf(ir, node.inputs), result.dtype))
    return false;
  if (node.op->name() != CopyOp::kName) return true;
  // A copy that transposes has a kernel of its own, which is faster than a chain's strided reads.
  const TensorView source{ir.values[node.inputs.front()].spec};
  return LoopNest(result, {&source, 1}).strides[1][0] <= 1;
}

std::vector<int> CountUses(const Ir& ir) {
  std::vector<int> uses(ir.values.size());
  for (const Node& node : ir.nodes) {
    if (node.is_view()) continue;
    for (const ValueId input : node.inputs) ++uses[ir.BaseOf(input)];
  }
  for (ValueId id = 0; id < std::ssize(ir.values); ++id) {
    if (ir.values[id].escapes) ++uses[ir.BaseOf(id)];
    if (ir.values[id].replaced_by != kNoId) ++uses[id];
  }
  return uses;
}

Ir WithoutNodes(Ir ir, const std::vector<bool>& removed) {
  std::vector<bool> needed(ir.values.size());
  for (const ValueId value : ir.results) needed[value] = true;
  for (const ValueId value : ir.saved) needed[value] = true;
  std::vector<NodeId> unplaced(ir.values.size(), kNoId);  // By value, the view that makes it.
  for (NodeId id = 0; id < std::ssize(ir.nodes); ++id) {
    if (removed[id]) continue;
    const Node& node = ir.nodes[id];
    if (node.is_view()) unplaced[node.outputs.front()] = id;
    for (const ValueId input : node.inputs) needed[input] = true;
  }
  std::vector<Node> kept;
  kept.reserve(ir.nodes.size());
  const auto keep_view = [&](ValueId value) {
    if (!needed[value] || unplaced[value] == kNoId) return;
    kept.push_back(ir.nodes[std::exchange(unplaced[value], kNoId)]);
  };
  for (size_t id = 0; id < ir.nodes.size(); ++id) {
    Node& node = ir.nodes[id];
    if (node.is_view()) {
      keep_view(node.outputs.front());
    } else if (!removed[id]) {
      for (const ValueId input : node.inputs) keep_view(input);
      kept.push_back(std::move(node));
    }
  }
  ir.nodes = std::move(kept);
  return Link(std::move(ir));
}

}  // namespace tally::internal
