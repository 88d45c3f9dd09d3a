#pragma once

#include <span>
#include <string>
#include <vector>

#include "tally/profiler/allocation.h"
#include "tally/profiler/recording.h"

namespace tally::internal {

struct DeviceReport {
  std::string name;
  MemoryStats stats;
  std::vector<Allocation> at_peak;
};

// One page that needs no other file and no network.
std::string FormatHtml(std::span<const DeviceReport> devices, const Recording& recording);

}  // namespace tally::internal
