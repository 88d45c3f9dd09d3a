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
  const std::vector<Allocation> rows = GluonRows(device);
  const internal::Target& target = internal::StateOf(device).target;
  if (!target.is_gpu) return internal::WriteGluonCsv(rows, std::nullopt, path);
  return internal::WriteGluonCsv(rows, {{target.index, device.driver_memory().beyond_pool_bytes}},
                                 path);
}

void Profiler::Start() {
  Stop();
  runtime_.history.Start();
}

void Profiler::Stop() {
  runtime_.scheduler.Drain();
  runtime_.history.Stop();
  runtime_.SynchronizeGpus();
}

std::vector<OperatorTime> Profiler::OperatorTimes() const {
  return runtime_.history.OperatorTimes();
}

}  // namespace tally
