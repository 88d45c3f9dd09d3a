#include "tally/base/message.h"
#include "tally/ops/update/update_op.h"

namespace tally::internal {
namespace {

Specs TargetsLike(InputSpecs gradients, int per_parameter) {
  Specs targets;
  for (const TensorSpec& gradient : gradients) {
    if (gradient.dtype != DType::kFloat32) {
      Reject("a gradient is ", gradient.dtype, " ", gradient.shape, ", but must be float32");
    }
    for (int i = 0; i < per_parameter; ++i) targets.push_back(gradient.Compacted());
  }
  return targets;
}

}  // namespace

Attributes ParameterUpdate::WithSettings(Attributes attributes) const {
  for (size_t i = 0; i < settings.size(); ++i) {
    if (i > 0 && settings[i] == settings[i - 1]) continue;
    attributes.emplace_back("from_parameter", static_cast<int64_t>(i));
    attributes.emplace_back("rate_scale", settings[i].rate_scale);
    attributes.emplace_back("weight_decay", settings[i].weight_decay);
  }
  return attributes;
}

Splits ParameterUpdate::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits;
  if (inputs.empty() || std::ssize(outputs) != TargetsPerParameter()) return splits;
  for (int axis = 0; axis < inputs[0].shape.rank(); ++axis) {
    Split& split = splits.emplace_back(std::vector{axis}, std::vector(outputs.size(), axis));
    split.input_axes.resize(inputs.size(), Split::kWhole);
  }
  return splits;
}

Specs RmsPropUpdateOp::Infer(InputSpecs inputs) const {
  return TargetsLike(inputs, TargetsPerParameter());
}

Specs SgdUpdateOp::Infer(InputSpecs inputs) const {
  return TargetsLike(inputs, TargetsPerParameter());
}

std::shared_ptr<const Operator> AdamUpdateOp::Of(std::span<const int> parameters) const {
  auto part = CopyFor(parameters);
  part->slots = AtPlaces(slots, parameters);
  return part;
}

std::shared_ptr<const Operator> AdamUpdateOp::OfCounted(int parameter) const {
  auto part = CopyFor({&parameter, 1});
  part->slots = std::vector{slots[parameter]};
  part->counted = true;
  return part;
}

Specs AdamUpdateOp::Infer(InputSpecs inputs) const {
  if (slots.size() != inputs.size()) {
    Reject("there are ", inputs.size(), " gradients, but ", slots.size(), " slots");
  }
  for (const int64_t slot : slots) {
    if (slot < 0 || slot >= slot_count) Reject("slot ", slot, " is not in [0, ", slot_count, ")");
  }
  Specs targets = TargetsLike(inputs, kTargetsPerParameter);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (i % kTargetsPerParameter != 0) targets[i].dtype = rule.state_type;
  }
  targets.push_back(TensorSpec::RowMajor(DType::kInt64, {slot_count}));
  return targets;
}

// Only the rounding depends on where an element lies.
std::shared_ptr<const Operator> AdamUpdateOp::ForPart(const CallPart& part) const {
  if (rule.state_type == DType::kFloat32) return nullptr;
  const TensorSpec& gradient = part.inputs[0];
  const int axis = part.split.input_axes[0];
  auto op = std::make_shared<AdamUpdateOp>(*this);
  op->first_element += part.Offset(gradient.shape[axis]) * gradient.strides[axis];
  return op;
}

Attributes AdamUpdateOp::attributes() const {
  Attributes all = {{"beta1", rule.beta1},         {"beta2", rule.beta2},
                    {"epsilon", rule.epsilon},     {"weight_decay", rule.weight_decay},
                    {"decoupled", rule.decoupled}, {"slots", slots},
                    {"slot_count", slot_count}};
  if (rule.state_type != DType::kFloat32) all.emplace_back("state_type", rule.state_type);
  if (counted) all.emplace_back("counted", true);
  if (first_element > 0) all.emplace_back("first_element", first_element);
  return WithSettings(std::move(all));
}

}  // namespace tally::internal
