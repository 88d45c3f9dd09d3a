#include "tally/graph/ir/packed_ir.h"

#include <tuple>
#include <unordered_map>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/types/span.h"
#include "tally/graph/ir/builder.h"

namespace tally::internal {
namespace {

// Adds to a list only what has a new key.
template <typename Item, typename Key>
class Interner {
 public:
  explicit Interner(std::vector<Item>& items) : items_(items) {}

  uint32_t IndexOf(const Item& item, Key key) {
    const auto [entry, added] = indices_.try_emplace(std::move(key), items_.size());
    if (added) items_.push_back(item);
    return entry->second;
  }

 private:
  std::vector<Item>& items_;
  std::unordered_map<Key, uint32_t, absl::Hash<Key>> indices_;
};

// The keys refer to what they were made from.
auto KeyOf(const Label& label) {
  return std::tuple(label.scope.view(), label.name.view(), std::string_view(label.suffix),
                    label.role, label.naming, static_cast<const void*>(label.where.file()),
                    label.where.line());
}

auto KeyOf(const TensorSpec& spec) {
  return std::tuple(spec.dtype,
                    absl::Span<const int64_t>(spec.shape.dims().data(), spec.shape.rank()),
                    spec.strides);
}

// An operator that is not pure may hold more than its attributes tell, so it equals only itself.
auto KeyOf(const Operator& op, std::span<const PackedIr::Operand> operands) {
  std::vector<uint32_t> specs;
  for (const PackedIr::Operand& operand : operands) specs.push_back(operand.spec);
  return std::tuple(op.name(), op.traits().pure() ? nullptr : &op, op.attributes(),
                    std::move(specs));
}

}  // namespace

PackedIr::PackedIr(const Ir& ir) {
  Interner<std::shared_ptr<const Operator>, decltype(KeyOf(*ops_[0], {}))> ops(ops_);
  Interner<Label, decltype(KeyOf(labels_[0]))> labels(labels_);
  Interner<TensorSpec, decltype(KeyOf(specs_[0]))> specs(specs_);
  const auto label_of = [&](const Label& label) { return labels.IndexOf(label, KeyOf(label)); };
  const auto operand_of = [&](ValueId id) {
    const Value& value = ir.values[id];
    return Operand{value.storage, specs.IndexOf(value.spec, KeyOf(value.spec)), value.offset};
  };
  const auto count = [](const auto& list) { return static_cast<uint32_t>(list.size()); };

  for (const Storage& storage : ir.storages) storage_bytes_.push_back(storage.bytes);
  storage_labels_.resize(ir.storages.size());
  const auto keep_label = [&](StorageId storage) {
    storage_labels_[storage] = label_of(ir.storages[storage].label);
  };
  for (const ValueId input : ir.inputs) {
    inputs_.push_back({operand_of(input), ir.StorageOf(input).kind});
    keep_label(ir.values[input].storage);
  }
  for (const Node& node : ir.nodes) {
    if (node.is_view()) continue;
    for (const Label& label : node.fused) fused_.push_back({count(calls_), label_of(label)});
    const uint32_t first = count(operands_);
    for (const ValueId input : node.inputs) operands_.push_back(operand_of(input));
    for (const ValueId output : node.outputs) operands_.push_back(operand_of(output));
    for (const ValueId output : node.outputs) keep_label(ir.values[output].storage);
    if (node.workspace != kNoId) keep_label(node.workspace);
    calls_.push_back({ops.IndexOf(node.op, KeyOf(*node.op, std::span(operands_).subspan(first))),
                      label_of(node.label), first, count(node.inputs), count(node.outputs),
                      node.workspace});
  }
  for (const ValueId result : ir.results) results_.push_back(operand_of(result));
  for (const ValueId saved : ir.saved) saved_.push_back(ir.values[saved].storage);
  const auto shrink = [](auto&... lists) { (lists.shrink_to_fit(), ...); };
  shrink(ops_, labels_, specs_, storage_bytes_, inputs_, calls_, operands_, fused_);
}

Ir PackedIr::Unpack() const {
  const auto unpack = [&](const Operand& operand) {
    return StorageView{operand.storage, operand.offset, SpecOf(operand)};
  };
  IrBuilder builder;
  for (const size_t bytes : storage_bytes_) builder.AddStorage({bytes});
  for (const auto& [operand, kind] : inputs_) {
    builder.storage(operand.storage) = {BytesOf(operand.storage), LabelOfStorage(operand.storage),
                                        kind};
    builder.AddInput(unpack(operand));
  }
  for (const Call& call : calls_) {
    std::vector<StorageView> operands;
    for (const Operand& operand : OperandsOf(call)) operands.push_back(unpack(operand));
    builder.AddCall({.op = ops_[call.op], .label = LabelOf(call), .workspace = call.workspace},
                    std::span(operands).first(call.input_count),
                    std::span(operands).last(call.output_count));
  }
  for (const Operand& result : results_) builder.AddResult(unpack(result));
  for (const StorageId storage : saved_) builder.Save(storage);
  return std::move(builder).Finish();
}

size_t PackedIr::HostBytes() const {
  return ops_.size() * kOperatorBytes + ElementBytes(ops_, labels_, specs_, storage_bytes_,
                                                     storage_labels_, inputs_, calls_, operands_,
                                                     fused_, results_, saved_);
}

}  // namespace tally::internal
