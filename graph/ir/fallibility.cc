#include "tally/graph/ir/fallibility.h"

#include "tally/imperative/builtin/basic_ops.h"

namespace tally::internal {

bool Fallibility::CanFail(const Operator& op, const Label& label,
                          std::span<const StorageView> inputs,
                          std::span<const StorageView> outputs) {
  const OpTraits traits = op.traits();
  bool has_new_indices = false;
  for (const StorageView& input : inputs) {
    if (!traits.checks_indices || IsFloating(input.spec.dtype)) continue;
    const bool is_unchecked = checked_.insert(OriginalOf(input.storage)).second;
    has_new_indices |= is_unchecked || !IsBackward(label);
  }
  for (const StorageView& output : outputs) checked_.erase(output.storage);
  if (op.name() == CopyOp::kName && label.role == Role::kWorkspace) {
    originals_[outputs.front().storage] = inputs.front().storage;
  }
  return has_new_indices || traits.has_side_effects || traits.uses_heap;
}

StorageId Fallibility::OriginalOf(StorageId storage) const {
  const auto known = originals_.find(storage);
  return known != originals_.end() ? known->second : storage;
}

}  // namespace tally::internal
