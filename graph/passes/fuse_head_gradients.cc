#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "tally/graph/passes/fuse.h"
#include "tally/graph/passes/passes.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/mixed/mixed_op.h"
#include "tally/ops/loss/loss_op.h"

namespace tally::internal {
namespace {

// Whether `node` makes ones for a head that could take their place.
bool MakesOnesForHead(const Ir& ir, const Node& node) {
  const auto* fill = dynamic_cast<const FillOp*>(node.op.get());
  if (fill == nullptr || fill->value != 1 || node.inputs.size() != 1) return false;
  const Value& ones = ir.values[node.outputs.front()];
  const ValueId head = node.inputs.front();
  return !ones.escapes && ones.replaces == kNoId && ones.replaced_by == kNoId &&
         !ones.users.empty() && ir.values[head].spec == ones.spec &&
         ir.values[ir.BaseOf(head)].replaced_by == kNoId;
}

// The operator of `reader`, if it is the gradient of a loss at which `ones` arrives. Otherwise
// null.
const LossGradient* LossGradientOf(const Node& reader, ValueId ones) {
  if (reader.is_view()) return nullptr;
  const auto* op = dynamic_cast<const LossGradient*>(&reader.op->Unwrapped());
  const bool arrives = op != nullptr && reader.inputs[LossGradient::kArriving] == ones &&
                       std::ranges::count(reader.inputs, ones) == 1;
  return arrives ? op : nullptr;
}

Specs SpecsOfValues(const Ir& ir, const Ids& values) {
  Specs specs;
  for (const ValueId value : values) specs.push_back(ir.values[value].spec);
  return specs;
}

}  // namespace

Ir FuseHeadGradients(Ir ir, const Target& target) {
  if (!target.is_gpu) return ir;
  std::vector<bool> removed(ir.nodes.size());
  for (NodeId id = 0; id < std::ssize(ir.nodes); ++id) {
    const Node& fill = ir.nodes[id];
    if (!MakesOnesForHead(ir, fill)) continue;
    const ValueId ones = fill.outputs.front();
    const Ids& readers = ir.values[ones].users;
    const auto can_do_without = [&](NodeId reader) {
      return LossGradientOf(ir.nodes[reader], ones) != nullptr;
    };
    if (!std::ranges::all_of(readers, can_do_without)) continue;

    for (const NodeId reader : readers) {
      Node& node = ir.nodes[reader];
      std::shared_ptr<const Operator> op = LossGradientOf(node, ones)->OfHead();
      if (&node.op->Unwrapped() != node.op.get()) {
        op = std::make_shared<MixedOp>(*op, SpecsOfValues(ir, node.inputs),
                                       SpecsOfValues(ir, node.outputs), target);
      }
      node.op = std::move(op);
      node.inputs[LossGradient::kArriving] = fill.inputs.front();
    }
    ir.nodes[readers.front()].fused.push_back(fill.label);
    removed[id] = true;
  }
  if (std::ranges::count(removed, true) == 0) return ir;
  return WithoutNodes(std::move(ir), removed);
}

}  // namespace tally::internal
