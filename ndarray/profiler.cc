#include "tally/ndarray/profiler.h"

#include "tally/base/message.h"
#include "tally/base/write_file.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/profiler/report/formats.h"

namespace tally {

const internal::Pool& internal::PoolOf(const RuntimeState& runtime, const Device& device) {
  const DeviceState& state = StateOf(device);
  if (&state.runtime != &runtime)
    Reject("profiler: device ", device, " belongs to another Runtime");
  return state.pool;
}

namespace {

// Without a Stop, kernels may still be pending.
internal::Recording RecordedSoFar(internal::RuntimeState& runtime) {
  runtime.scheduler.RejectIfInherited();
  if (runtime.history.running()) {
    runtime.scheduler.Drain();
    runtime.SynchronizeGpus();
  }
  return runtime.history.Snapshot();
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

void Profiler::Start() {
  Stop();
  runtime_.history.Start();
  for (internal::DeviceState* device : runtime_.Devices()) device->pool.ReportTo(&runtime_.history);
}

void Profiler::Stop() {
  runtime_.scheduler.Drain();
  runtime_.history.Stop();
  for (internal::DeviceState* device : runtime_.Devices()) device->pool.ReportTo(nullptr);
  runtime_.SynchronizeGpus();
}

std::vector<OperatorTime> Profiler::OperatorTimes() const {
  return internal::OperatorTimes(RecordedSoFar(runtime_));
}

std::string Profiler::TimeTable() const { return internal::FormatTimes(RecordedSoFar(runtime_)); }

void Profiler::WritePprof(const Device& device, const std::filesystem::path& path) const {
  internal::WriteFile(path, internal::FormatPprof(AtPeak(device)));
}

void Profiler::WriteTrace(const std::filesystem::path& path) const {
  internal::WriteFile(path, internal::FormatTraceEvents(RecordedSoFar(runtime_)));
}

void Profiler::WriteHtml(const std::filesystem::path& path) const {
  std::vector<internal::DeviceReport> devices;
  for (const internal::DeviceState* device : runtime_.Devices()) {
    devices.push_back({device->name, device->pool.stats(), device->pool.AtPeak()});
  }
  internal::WriteFile(path, internal::FormatHtml(devices, RecordedSoFar(runtime_)));
}

}  // namespace tally
