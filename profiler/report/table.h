#pragma once

#include <span>
#include <string>

#include "tally/profiler/allocation.h"

namespace tally::internal {

// A tree of scopes, with a column for each role that occurs. A line includes those indented below
// it. Rows outside every scope are listed under their own names.
std::string FormatTable(std::span<const Allocation> rows);

// "mlp:dense0:weight (parameter) 784.0 KiB, ..." for the `count` labels that hold most.
std::string LargestOwners(std::span<const Allocation> rows, size_t count);

}  // namespace tally::internal
