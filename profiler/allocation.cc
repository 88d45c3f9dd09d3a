#include "tally/profiler/allocation.h"

#include <ostream>

#include "tally/base/message.h"

namespace tally {

std::ostream& operator<<(std::ostream& out, const Allocation& row) {
  out << internal::JoinScope(row.scope, row.name) << " (" << row.role << ", " << row.requested_bytes
      << " of " << row.actual_bytes << " bytes" << (row.reused ? ", reused" : "") << ")";
  return row.source.empty() ? out : out << " at " << row.source;
}

std::ostream& operator<<(std::ostream& out, const MemoryStats& stats) {
  using internal::FormatBytes;
  return out << FormatBytes(stats.live_bytes) << " live (peak " << FormatBytes(stats.peak_bytes)
             << "), " << FormatBytes(stats.reserved_bytes) << " reserved (peak "
             << FormatBytes(stats.peak_reserved_bytes) << "), " << stats.allocations
             << " allocations (" << stats.system_allocations << " from the system)";
}

}  // namespace tally
