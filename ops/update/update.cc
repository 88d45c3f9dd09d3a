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
    targets.insert(targets.end(), per_parameter, gradient.Compacted());
  }
  return targets;
}

}  // namespace

Specs SgdUpdateOp::Infer(InputSpecs inputs) const {
  return TargetsLike(inputs, TargetsPerParameter());
}

std::shared_ptr<const Operator> AdamUpdateOp::Of(std::span<const int> parameters) const {
  std::vector<int64_t> own;
  for (const int parameter : parameters) own.push_back(slots[parameter]);
  return std::make_shared<AdamUpdateOp>(learning_rate, rule, std::move(own), slot_count);
}

Specs AdamUpdateOp::Infer(InputSpecs inputs) const {
  if (slots.size() != inputs.size()) {
    Reject("there are ", inputs.size(), " gradients, but ", slots.size(), " slots");
  }
  for (const int64_t slot : slots) {
    if (slot < 0 || slot >= slot_count) Reject("slot ", slot, " is not in [0, ", slot_count, ")");
  }
  Specs targets = TargetsLike(inputs, kTargetsPerParameter);
  targets.push_back(TensorSpec::RowMajor(DType::kInt64, {slot_count}));
  return targets;
}

}  // namespace tally::internal
