#include "tally/graph/fit/schedule.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tally::internal {
namespace {

// A stage follows failures from inputs to outputs, so this needs no kernel.
struct FailWithOp final : Op<FailWithOp> {
  static constexpr std::string_view kName = "fail_with";

  Specs Infer(InputSpecs inputs) const override { return {inputs.front()}; }
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  int64_t Cost(InputSpecs /*inputs*/, InputSpecs /*outputs*/) const override { return 0; }
  static void Run(const CpuCall& /*call*/) {}
  static void Run(const CudaCall& /*call*/) {}
};

}  // namespace

Schedule::Schedule(const Ir& ir, const Target& target) : target(target), storages(ir.storages) {
  const auto views_of = [&](std::span<const ValueId> values) {
    std::vector<StorageView> views;
    views.reserve(values.size());
    for (const ValueId id : values) {
      views.push_back({ir.values[id].storage, ir.values[id].offset, ir.values[id].spec});
    }
    return views;
  };
  inputs = views_of(ir.inputs);
  results = views_of(ir.results);
  for (const ValueId value : ir.saved) saved.push_back(ir.values[value].storage);
  for (NodeId id = 0; id < std::ssize(ir.nodes); ++id) {
    const Node& node = ir.nodes[id];
    if (node.is_view()) continue;
    calls.push_back({node.op, &node.label, views_of(node.inputs), views_of(node.outputs), id});
  }
}

Ir Schedule::ToIr() && {
  IrBuilder builder;
  size_t operands = inputs.size() + results.size();
  for (const Instruction& call : calls) operands += call.inputs.size() + call.outputs.size();
  builder.Reserve(operands);
  std::vector<StorageId> ids(storages.size(), kNoId);  // Storages that no call uses are left out.
  const auto renumbered = [&](std::vector<StorageView> views) {
    for (StorageView& view : views) {
      StorageId& id = ids[view.storage];
      if (id == kNoId) id = builder.AddStorage(std::move(storages[view.storage]));
      view.storage = id;
    }
    return views;
  };
  for (const StorageView& input : renumbered(inputs)) builder.AddInput(input);
  for (Instruction& call : calls) {
    const int64_t cost = call.op->Cost(SpecsOf(call.inputs), SpecsOf(call.outputs));
    const size_t workspace_bytes = WorkspaceBytes(call);
    Node node{.op = std::move(call.op), .label = *call.label, .cost = cost};
    const std::vector<StorageView> read = renumbered(std::move(call.inputs));
    const std::vector<StorageView> written = renumbered(std::move(call.outputs));
    if (workspace_bytes > 0) {
      node.workspace = builder.AddStorage({workspace_bytes, node.label});
      builder.storage(node.workspace).label.role = Role::kWorkspace;
    }
    builder.AddCall(std::move(node), read, written);
  }
  for (const StorageView& result : renumbered(results)) builder.AddResult(result);
  for (const StorageId storage : saved) builder.Save(ids[storage]);
  return std::move(builder).Finish();
}

StorageId Schedule::AddStorage(Storage storage) {
  storages.push_back(std::move(storage));
  return static_cast<StorageId>(storages.size() - 1);
}

StorageView Schedule::AddTemporary(const TensorSpec& spec, const Label& label) {
  return {AddStorage({spec.ExtentBytes(), label}), 0, spec};
}

std::vector<bool> Schedule::Internal() const {
  std::vector<bool> internal(storages.size());
  for (StorageId id = 0; id < std::ssize(storages); ++id) internal[id] = IsTemporary(id);
  for (const StorageView& result : results) internal[result.storage] = false;
  for (const StorageId storage : saved) internal[storage] = false;
  return internal;
}

bool Schedule::Overwrites(const Instruction& call, const StorageView& output) const {
  return !call.op->traits().updates_state &&
         output.spec.bytes() == storages[output.storage].bytes &&
         std::ranges::count(call.inputs, output.storage, &StorageView::storage) == 0;
}

size_t Schedule::WorkspaceBytes(const Instruction& call) const {
  return call.op->WorkspaceBytes(SpecsOf(call.inputs), target);
}

Specs SpecsOf(std::span<const StorageView> views) {
  Specs specs;
  for (const StorageView& view : views) specs.push_back(view.spec);
  return specs;
}

// Every slice reads the weights again, which is what makes thin slices slow.
double TimeOf(const Instruction& call) {
  constexpr double kPerCall = 100'000;
  constexpr double kPerByte = 3;
  if (call.op->name() == FailWithOp::kName) return 0;
  double time =
      kPerCall + static_cast<double>(call.op->Cost(SpecsOf(call.inputs), SpecsOf(call.outputs)));
  if (call.op->traits().checks_indices) return time;  // It touches only what its indices pick.
  ForEachOperand(call, [&](const StorageView& operand) {
    time +=
        kPerByte * static_cast<double>(std::min(operand.spec.bytes(), operand.spec.ExtentBytes()));
  });
  return time;
}

Instruction FailWith(const StorageView& array, std::vector<StorageView> causes,
                     const Instruction& beside) {
  causes.insert(causes.begin(), array);
  return {std::make_shared<FailWithOp>(), beside.label, std::move(causes), {array}, beside.origin};
}

}  // namespace tally::internal
