#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "tally/base/label.h"
#include "tally/profiler/operator_time.h"

namespace tally::internal {

// What happened between the profiler's Start and Stop. Times are nanoseconds from Start.
struct Recording {
  // A node, as one of its operators ran it on one device.
  struct Site {
    Label label;
    std::string op;
    int device = 0;
  };
  struct Kernel {
    int64_t begin = 0;
    int64_t end = 0;
    int site = 0;
    int track = 0;
  };
  // From this time on, a device has `change` more bytes in one series.
  struct MemoryChange {
    int64_t time = 0;
    int64_t change = 0;
    int device = 0;
    int series = 0;  // A Role's live bytes, or kReserved.
  };
  static constexpr int kReserved = kRoleCount;
  static constexpr int kSeriesCount = kRoleCount + 1;

  std::vector<std::string> devices;
  std::vector<std::string> tracks;  // A CPU's threads and a GPU's stream.
  std::vector<Site> sites;
  std::deque<Kernel> kernels;       // In the order in which they were reported.
  std::deque<MemoryChange> memory;  // In the order of time, for each device.
  uint64_t dropped = 0;             // Events after those that were kept.
};

// For each node and operator, the longest total first.
std::vector<OperatorTime> OperatorTimes(const Recording& recording);

// OperatorTimes as text, with a last line if events were dropped.
std::string FormatTimes(const Recording& recording);

// "The history was full, ...", or empty.
std::string DroppedNotice(const Recording& recording);

}  // namespace tally::internal
