// What `tally diff` finds out.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <string>
#include <vector>

#include "command/sizes.h"
#include "tally/profiler/report/profile.h"

namespace tally::command {

struct Change {
  std::string name;
  size_t old_bytes = 0;
  size_t new_bytes = 0;
};

// How the peak of one device has changed. A profile that lacks the device has nothing on it.
struct DeviceDiff {
  bool passes() const { return peak.new_bytes <= peak.old_bytes + tolerance_bytes; }

  Change peak;  // Under the device's name.
  size_t tolerance_bytes = 0;
  std::vector<Change> roles;   // All that either peak has.
  std::vector<Change> blocks;  // Only those that differ, the largest change first.
};

std::vector<DeviceDiff> Diff(const internal::Profile& before, const internal::Profile& after,
                             const Tolerance& tolerance);

bool AllPass(const std::vector<DeviceDiff>& devices);

void PrintDiff(const std::vector<DeviceDiff>& devices, std::ostream& out);
void PrintDiffAsJson(const std::vector<DeviceDiff>& devices, std::ostream& out);

}  // namespace tally::command
