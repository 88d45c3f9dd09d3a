#include "tally/graph/ir/builder.h"

namespace tally::internal {

StorageId IrBuilder::AddStorage(Storage storage) {
  ir_.storages.push_back(std::move(storage));
  latest_.push_back(kNoId);
  return static_cast<StorageId>(latest_.size() - 1);
}

void IrBuilder::AddCall(Node call, std::span<const StorageView> inputs,
                        std::span<const StorageView> outputs) {
  for (const StorageView& input : inputs) call.inputs.push_back(Read(input));
  for (const StorageView& output : outputs) call.outputs.push_back(Write(output));
  ir_.nodes.push_back(std::move(call));
}

ValueId IrBuilder::NewValue(const StorageView& operand) {
  ir_.values.push_back({operand.storage, operand.offset, operand.spec});
  return static_cast<ValueId>(ir_.values.size() - 1);
}

ValueId IrBuilder::Read(const StorageView& operand) {
  const ValueId base = latest_[operand.storage];
  if (ir_.values[base].offset == operand.offset && ir_.values[base].spec == operand.spec)
    return base;
  const std::pair key(base, operand.offset);
  for (auto [view, end] = views_.equal_range(key); view != end; ++view) {
    if (ir_.values[view->second].spec == operand.spec) return view->second;
  }
  const ValueId view = NewValue(operand);
  ir_.nodes.push_back({.inputs = {base}, .outputs = {view}});
  views_.emplace(key, view);
  return view;
}

ValueId IrBuilder::Write(const StorageView& operand) {
  const ValueId value = NewValue(operand);
  ir_.values[value].replaces = std::exchange(latest_[operand.storage], value);
  return value;
}

}  // namespace tally::internal
