#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <utility>

#include "tally/profiler/allocation.h"

namespace tally {

class Device;

namespace internal {
struct DeviceState;
DeviceState& StateOf(const Device& device);
}  // namespace internal

// A handle to one device of a Runtime. It stays usable after the Runtime is gone.
class Device {
 public:
  explicit Device(std::shared_ptr<internal::DeviceState> state) : state_(std::move(state)) {}
  Device(const Device&) = default;  // There is no move, so a handle is never empty.
  Device& operator=(const Device&) = default;

  MemoryStats memory() const;

  // Lowers both peaks to the present figures.
  void ResetPeak() const;

  void ReleaseCachedMemory() const;

  // Limits reserved bytes, and trims the cache to fit. Live arrays stay. 0 removes the limit.
  void SetMemoryBudget(size_t bytes) const;

  bool operator==(const Device&) const = default;

 private:
  friend internal::DeviceState& internal::StateOf(const Device& device);

  std::shared_ptr<internal::DeviceState> state_;
};

std::ostream& operator<<(std::ostream& out, const Device& device);

}  // namespace tally
