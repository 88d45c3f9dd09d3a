#include "tally/graph/run/stage.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "tally/graph/ir/fallibility.h"

namespace tally::internal {

Stage::Stage(const Ir& ir, NodeId begin, NodeId end, const PackedIr& packed, size_t first_call,
             const Plan& plan, DeviceState& device)
    : ir_(&packed), plan_(&plan), first_call_(first_call) {
  static std::atomic<uint64_t> stages = 0;
  id_ = ++stages;
  bool checks_indices = false;
  std::unordered_map<int, uint32_t> use_of_buffer;
  // `origin` is the value that the node reads or changes, if any.
  const auto add = [&](StorageId storage, Use use, ValueId origin) {
    const int buffer = plan.locations[storage].buffer;
    const uint32_t index = use_of_buffer.try_emplace(buffer, uses_.size()).first->second;
    if (index == uses_.size()) {
      const bool gaps = buffer < plan.input_count && !ir.values[ir.inputs[buffer]].spec.IsDense();
      uses_.push_back({.buffer = buffer, .use = Use::kRead, .has_gaps = gaps});
    }
    if (use != Use::kRead && uses_[index].use != Use::kUpdate) uses_[index].use = use;
    if (origin != kNoId && ir.values[ir.BaseOf(origin)].producer < begin) {
      uses_[index].read_from_before = true;
    }
    uses_[index].bytes =
        std::max(uses_[index].bytes, plan.locations[storage].offset + ir.storages[storage].bytes);
    operands_.push_back({index, use != Use::kRead && origin != kNoId});
  };
  const std::span<const Node> nodes = std::span(ir.nodes).first(end).subspan(begin);
  for (const Node& node : nodes) {
    if (node.is_view()) continue;
    const OpTraits traits = node.op->traits();
    const int step = traits.uses_step() ? static_cast<int>(stepping_.size()) : kNoId;
    if (step != kNoId) stepping_.push_back(&PackedCall(calls_.size()));
    calls_.push_back({static_cast<uint32_t>(operands_.size()), step});
    for (const ValueId input : node.inputs) add(ir.values[input].storage, Use::kRead, input);
    for (const ValueId id : node.outputs) {
      const Value& output = ir.values[id];
      const bool guarded = traits.updates_state && output.replaces != kNoId;
      add(output.storage, guarded ? Use::kGuardedUpdate : Use::kUpdate, output.replaces);
    }
    if (node.workspace != kNoId) add(node.workspace, Use::kUpdate, kNoId);
    most_operands_ = std::max(most_operands_, node.inputs.size() + node.outputs.size());
    largest_cost_ = std::max(largest_cost_, node.cost);
    checks_indices |= traits.checks_indices;
  }
  if (checks_indices && device.runs_ahead()) {
    FindLastChecks();
    rejecter_ = MakeRejecter();
  }
  const Executor& executor = device.runtime.scheduler.executor();
  if (executor.threads() > 1 && !device.target.is_gpu && !device.runtime.options.dry_run) {
    segments_ = PlanWaves(Placed(nodes), executor);
  }
  calls_.shrink_to_fit();
  operands_.shrink_to_fit();
}

std::vector<PlacedCall> Stage::Placed(std::span<const Node> nodes) const {
  std::vector<PlacedCall> calls;
  Fallibility fallibility;
  for (const Node& node : nodes) {
    if (node.is_view()) continue;
    const PackedIr::Call& call = PackedCall(calls.size());
    const auto [first_operand, step] = calls_[calls.size()];
    PlacedCall& placed = calls.emplace_back(PlacedCall{.op = &ir_->OpOf(call),
                                                       .label = &ir_->LabelOf(call),
                                                       .input_count = call.input_count,
                                                       .cost = node.cost,
                                                       .step = step});
    const Operand* operand = &operands_[first_operand];
    std::vector<StorageView> views;
    for (const PackedIr::Operand& array : ir_->OperandsOf(call)) {
      placed.operands.push_back({&ir_->SpecOf(array), operand++->use,
                                 plan_->locations[array.storage].offset + array.offset});
      views.push_back({array.storage, array.offset, ir_->SpecOf(array)});
    }
    if (call.workspace != kNoId) {
      placed.workspace_buffer = operand->use;
      placed.workspace_offset = plan_->locations[call.workspace].offset;
      placed.workspace_bytes = ir_->BytesOf(call.workspace);
    }
    placed.can_fail =
        fallibility.CanFail(*node.op, node.label, std::span(views).first(call.input_count),
                            std::span(views).subspan(call.input_count));
  }
  return calls;
}

size_t Stage::HostBytes() const {
  size_t bytes = sizeof *this + ElementBytes(calls_, operands_, uses_, stepping_, segments_);
  for (const Segment& segment : segments_) bytes += segment.HostBytes();
  return bytes;
}

}  // namespace tally::internal
