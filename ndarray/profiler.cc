#include "tally/ndarray/profiler.h"

#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/profiler/table.h"

namespace tally {
namespace {

const internal::Pool& PoolOf(const internal::RuntimeState& runtime, const Device& device) {
  const internal::DeviceState& state = internal::StateOf(device);
  if (&state.runtime != &runtime) {
    internal::Reject("profiler: device ", device, " belongs to another Runtime");
  }
  return state.pool;
}

}  // namespace

std::vector<Allocation> Profiler::Live(const Device& device) const {
  return PoolOf(runtime_, device).Live();
}

std::vector<Allocation> Profiler::AtPeak(const Device& device) const {
  return PoolOf(runtime_, device).AtPeak();
}

std::string Profiler::Table(const Device& device) const {
  return internal::FormatTable(AtPeak(device));
}

}  // namespace tally
