#include "tally/ndarray/profiler.h"

#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/profiler/gluon_csv.h"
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

std::vector<Allocation> Profiler::GluonRows(const Device& device) const {
  return internal::SpellAsGluon(PoolOf(runtime_, device).Chunks());
}

std::filesystem::path Profiler::WriteGluonCsv(const Device& device,
                                              const std::filesystem::path& path) const {
  return internal::WriteGluonCsv(GluonRows(device), /*device_index=*/0, path);
}

}  // namespace tally
