#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "tally/graph/passes/fuse.h"
#include "tally/graph/passes/passes.h"
#include "tally/ops/fused/normalized_convolution.h"

namespace tally::internal {

Ir FuseNormalizations(Ir ir) {
  const std::vector<int> uses = CountUses(ir);
  std::vector<bool> removed(ir.nodes.size());
  for (NodeId id = 0; id < std::ssize(ir.nodes); ++id) {
    const Node& norm = ir.nodes[id];
    if (norm.is_view() || norm.inputs.empty()) continue;
    const Value& made = ir.values[norm.inputs.front()];
    if (made.producer == kNoId) continue;
    Node& convolution = ir.nodes[made.producer];
    if (convolution.is_view() || !NormalizedConvolutionOp::CanJoin(*convolution.op, *norm.op)) {
      continue;
    }

    Value& result = ir.values[norm.outputs.front()];
    const std::span<const ValueId> others = std::span(norm.inputs).subspan(1);
    const auto is_ready = [&](ValueId value) {
      return ir.values[ir.BaseOf(value)].producer < made.producer;
    };
    const bool vanishes = uses[norm.inputs.front()] == 1 && made.replaces == kNoId &&
                          result.replaces == kNoId && result.spec.dtype == made.spec.dtype &&
                          result.spec.SameLayout(made.spec);
    // A named BatchNorm keeps its own node, by which later passes know to store its result.
    if (!vanishes || Widened(made.spec.dtype) != DType::kFloat32 || IsNamedByUser(convolution) ||
        IsNamedByUser(norm) || !std::ranges::all_of(others, is_ready)) {
      continue;
    }

    convolution.op = std::make_shared<NormalizedConvolutionOp>(convolution.op, norm.op);
    convolution.inputs.insert(convolution.inputs.end(), others.begin(), others.end());
    convolution.outputs = norm.outputs;
    convolution.cost += norm.cost;
    convolution.fused.push_back(norm.label);
    result.producer = made.producer;
    removed[id] = true;
  }
  if (std::ranges::count(removed, true) == 0) return ir;
  return WithoutNodes(std::move(ir), removed);
}

}  // namespace tally::internal
