#include "tally/imperative/operator.h"

#include <algorithm>

#include "tally/base/message.h"

namespace tally::internal {

void GradientRule::Gradient(Backprop& /*backprop*/) const {
  Reject("Backward: ", name(), " has no gradient");
}

int64_t Operator::Cost(InputSpecs inputs, InputSpecs outputs) const {
  constexpr int64_t kPerElement = 8;  // Moving an element takes as long as this many products.
  int64_t elements = 0;
  for (const TensorSpec& spec : outputs) elements += spec.size();
  for (const TensorSpec& spec : inputs) elements = std::max(elements, spec.size());
  return kPerElement * elements;
}

void RequireFloating(const TensorSpec& spec, std::string_view what) {
  if (!IsFloating(spec.dtype)) {
    Reject(what, " is ", spec.dtype, ", but must be float32 or float64; Cast it first");
  }
}

void RequireSameType(InputSpecs inputs) {
  for (const TensorSpec& spec : inputs) {
    if (spec.dtype != inputs.front().dtype) {
      Reject("the operands are ", inputs.front().dtype, " and ", spec.dtype,
             ", but must have one type; Cast one of them");
    }
  }
}

void RequireKnownSizes(const Shape& shape) {
  if (std::ranges::count(shape.dims(), -1) > 0) Reject("shape ", shape, " has a negative size");
}

}  // namespace tally::internal
