// The checking mode: says how a function's second trace differs from its first.
#pragma once

#include <span>
#include <string>

#include "tally/graph/ir/ir.h"
#include "tally/ndarray/ndarray.h"

namespace tally::internal {

struct BoundIr {
  const Ir& ir;
  std::span<const NDArray> outside;  // The arrays of its last inputs.
};

// Throws InvalidArgument, with the first difference, unless both compute the same.
void RequireSame(const BoundIr& before, const BoundIr& now);

[[noreturn]] void RejectChange(const std::string& change);

}  // namespace tally::internal
