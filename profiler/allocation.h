#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>

#include "tally/base/label.h"

namespace tally {

// One row of a memory profile.
struct Allocation {
  std::string scope;  // The block's path or the ProfilerScope; empty outside both.
  std::string name;   // The node's. A gradient or optimizer state has its parameter's.
  Role role = Role::kData;
  std::string source;  // File and line.
  size_t requested_bytes = 0;
  size_t actual_bytes = 0;  // After the pool's rounding.
  bool reused = false;      // Taken from the pool's cache, not from the system.

  bool operator==(const Allocation&) const = default;
};

// One device's counters, in bytes after rounding.
struct MemoryStats {
  size_t live_bytes = 0;  // In use by arrays and workspaces.
  size_t peak_bytes = 0;
  size_t reserved_bytes = 0;  // Live or cached: all that the system has given the pool.
  size_t peak_reserved_bytes = 0;
  uint64_t allocations = 0;
  uint64_t system_allocations = 0;

  bool operator==(const MemoryStats&) const = default;
};

std::ostream& operator<<(std::ostream& out, const Allocation& row);
std::ostream& operator<<(std::ostream& out, const MemoryStats& stats);

}  // namespace tally
