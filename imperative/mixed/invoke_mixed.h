// Invoke's way for a call with bfloat16 in it.
#pragma once

#include <span>

#include "tally/imperative/invoke.h"

namespace tally::internal {

// Whether Autocast has a factor of this call to cast.
bool IsAutocast(const Operator& op, std::span<const NDArray> inputs);

[[gnu::always_inline]] inline bool HasBFloat16(std::span<const NDArray> arrays) {
  bool found = false;
  for (const NDArray& array : arrays) {
    found |= array.defined() && Handles::Of(array)->spec.dtype == DType::kBFloat16;
  }
  return found;
}

[[gnu::always_inline]] inline bool IsMixed(const Operator& op, std::span<const NDArray> inputs,
                                           const InvokeOptions& options) {
  return (HasBFloat16(inputs) || HasBFloat16(options.targets) ||
          options.result_type == DType::kBFloat16 ||
          (context.autocast && IsAutocast(op, inputs))) &&
         !op.HandlesTypes();
}

// Casts what Autocast asks for, settles the results' types, and invokes `op` in a MixedOp.
Arrays InvokeMixed(const Operator& op, Arrays& inputs, const Name& name,
                   const InvokeOptions& options);

}  // namespace tally::internal
