#include "tally/ndarray/device.h"

#include <ostream>

#include "tally/ndarray/runtime_state.h"

namespace tally {

internal::DeviceState& internal::StateOf(const Device& device) { return *device.state_; }

MemoryStats Device::memory() const { return state_->pool.stats(); }

void Device::ResetPeak() const { state_->pool.ResetPeak(); }

void Device::ReleaseCachedMemory() const { state_->pool.ReleaseCached(); }

void Device::SetMemoryBudget(size_t bytes) const { state_->pool.SetBudget(bytes); }

std::ostream& operator<<(std::ostream& out, const Device& device) {
  return out << internal::StateOf(device).name;
}

}  // namespace tally
