#pragma once

#include <span>
#include <string>

#include "tally/profiler/allocation.h"

namespace tally::internal {

// A gzipped profile.proto with a sample for each row. Its stack is the row's scopes and then its
// name, and its role is a label.
std::string FormatPprof(std::span<const Allocation> rows);

}  // namespace tally::internal
