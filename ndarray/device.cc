#include "tally/ndarray/device.h"

#include <algorithm>
#include <ostream>

#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"

namespace tally {

internal::DeviceState& internal::StateOf(const Device& device) { return *device.state_; }

MemoryStats Device::memory() const { return state_->pool.stats(); }

GpuMemory Device::driver_memory() const {
  const std::optional<internal::DriverMemory> driver = state_->backend->QueryMemory();
  if (!driver) internal::Reject(*this, " has no driver to ask about its memory");
  GpuMemory report{.free_bytes = driver->free_bytes, .total_bytes = driver->total_bytes};
  if (const std::optional<size_t> bytes = driver->process_bytes) {
    report.beyond_pool_bytes = *bytes - std::min(*bytes, memory().reserved_bytes);
  }
  return report;
}

void Device::ResetPeak() const { state_->pool.ResetPeak(); }

void Device::ReleaseCachedMemory() const { state_->pool.ReleaseCached(); }

void Device::SetMemoryBudget(size_t bytes) const { state_->pool.SetBudget(bytes); }

std::ostream& operator<<(std::ostream& out, const Device& device) {
  return out << internal::StateOf(device).name;
}

}  // namespace tally
