#include "tally/imperative/builtin/elementwise.h"

#include <algorithm>

#include "tally/base/message.h"

namespace tally::internal {

Specs LikeFirstDense(InputSpecs operands) {
  const auto dense =
      std::ranges::find_if(operands, [](const TensorSpec& spec) { return spec.IsDense(); });
  if (dense == operands.end()) return {operands.front().Compacted()};
  return Specs(dense, dense + 1);
}

Specs InferElementwise(InputSpecs inputs, Types types) {
  const TensorSpec& first = inputs.front();
  RequireSameType(inputs);
  if (types == Types::kFloating) RequireFloating(first, "the input");
  if (first.dtype == DType::kBool) Reject("the input is bool, but must be numeric; Cast it first");
  for (const TensorSpec& spec : inputs.subspan(1)) {
    if (spec.shape != first.shape) Reject("shapes ", first.shape, " and ", spec.shape, " differ");
  }
  return LikeFirstDense(inputs);
}

}  // namespace tally::internal
