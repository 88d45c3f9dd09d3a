#pragma once

#include <string>

#include "tally/profiler/recording.h"

namespace tally::internal {

// Trace Event JSON: a process for each device, a thread for each track, and counters for memory.
// Kernels that follow each other in one scope lie inside a span for it.
std::string FormatTraceEvents(const Recording& recording);

}  // namespace tally::internal
