#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "tally/graph/trace/trace.h"

namespace tally::internal {

// Where a value is when a graph runs: in the array at one of its ports.
struct Location {
  int port = -1;
  size_t offset = 0;
};

// A list of calls, ready to run as one engine task. It is immutable, and holds no memory.
class Program : public std::enable_shared_from_this<Program> {
 public:
  struct PortUse {
    int port;
    Use use;
  };

  // `values` and `locations` are indexed alike. A port in `scratch` holds nothing from before.
  Program(std::vector<TracedCall> calls, std::span<const Value> values,
          std::vector<Location> locations, std::span<const int> scratch);

  const std::vector<TracedCall>& calls() const { return calls_; }
  const std::vector<PortUse>& uses() const { return uses_; }

  // Runs or pushes the task. If a kernel fails, the rest are skipped, and so all that the program
  // writes has failed, except what only guarded calls write.
  void Run(DeviceState& device, std::span<const NDArray> ports) const;

 private:
  class Replay;

  std::vector<TracedCall> calls_;
  std::vector<Location> locations_;
  std::vector<PortUse> uses_;
  std::vector<const TracedCall*> stepping_;  // The calls that use their step.
  std::vector<size_t> step_of_call_;         // Its place among those.
  int64_t largest_cost_ = 0;
  bool checks_indices_ = false;
  mutable std::shared_ptr<void> backend_state_;
};

}  // namespace tally::internal
