#include "tally/ndarray/profiler.h"

#include <algorithm>

#include "tally/base/heap.h"
#include "tally/base/message.h"
#include "tally/base/write_file.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/ndarray/take_profile.h"
#include "tally/profiler/report/formats.h"
#include "tally/profiler/report/timeline.h"

namespace tally {

const internal::Pool& internal::PoolOf(const RuntimeState& runtime, const Device& device) {
  const DeviceState& state = StateOf(device);
  if (&state.runtime != &runtime)
    Reject("profiler: device ", device, " belongs to another Runtime");
  return state.pool;
}

namespace {

// Without a Stop, kernels may still be pending.
const internal::History& HistorySoFar(internal::RuntimeState& runtime) {
  runtime.scheduler.RejectIfInherited();
  if (runtime.history.running()) {
    runtime.scheduler.Drain();
    runtime.SynchronizeGpus();
  }
  return runtime.history;
}

}  // namespace

internal::Profile internal::TakeProfile(const Profiler& profiler) {
  return WithHeapErrors([&] {
    RuntimeState& runtime = profiler.runtime_;
    const History& history = HistorySoFar(runtime);
    Profile profile{.dry_run = runtime.options.dry_run};
    if (!profile.dry_run) profile.process = ProcessMemory::Measure();
    for (DeviceState* device : runtime.Devices()) {
      MemoryStats stats = device->pool.stats();
      std::vector<LedgerRow> rows;
      // Another thread may have raised the peak meanwhile.
      device->pool.VisitLedger([&](const Ledger& ledger) {
        rows = ledger.RowsAtPeak();
        stats.peak_bytes = ledger.peak_bytes();
      });
      stats.peak_reserved_bytes = std::max(stats.peak_reserved_bytes, stats.peak_bytes);
      profile.devices.emplace_back() = {device->name, stats, MergeRows(rows)};
    }
    history.Read([&](const Recording& recording) {
      for (Profile::Device& device : profile.devices) AddTimeline(recording, device);
      profile.times = OperatorTimes(recording);
      profile.dropped_events = recording.dropped;
    });
    profile.savings = SavingsInTheBooks(profile.Fullest());
    return profile;
  });
}

using internal::Recording;
using internal::WithHeapErrors;

std::vector<Allocation> Profiler::Live(const Device& device) const {
  return WithHeapErrors([&] { return PoolOf(runtime_, device).Live(); });
}

std::vector<Allocation> Profiler::AtPeak(const Device& device) const {
  return WithHeapErrors([&] { return PoolOf(runtime_, device).AtPeak(); });
}

std::string Profiler::Table(const Device& device) const {
  return WithHeapErrors([&] { return internal::FormatTable(AtPeak(device)); });
}

std::string Profiler::ProcessTable() const {
  return WithHeapErrors([&] {
    const MemoryStats pool = runtime_.options.dry_run ? MemoryStats{} : runtime_.cpu.pool.stats();
    return FormatProcess(pool, internal::ProcessMemory::Measure());
  });
}

void Profiler::Start() {
  Stop();
  WithHeapErrors([&] {
    const std::vector<internal::DeviceState*> devices = runtime_.Devices();
    runtime_.history.Start(/*samples_resident=*/!runtime_.options.dry_run);
    for (internal::DeviceState* device : devices) device->pool.ReportTo(&runtime_.history);
  });
}

void Profiler::Stop() {
  runtime_.scheduler.Drain();
  WithHeapErrors([&] {
    for (internal::DeviceState* device : runtime_.Devices()) device->pool.ReportTo(nullptr);
    runtime_.history.Stop();
    runtime_.SynchronizeGpus();
  });
}

std::vector<OperatorTime> Profiler::OperatorTimes() const {
  return WithHeapErrors([&] { return HistorySoFar(runtime_).Read(internal::OperatorTimes); });
}

std::string Profiler::TimeTable() const {
  return WithHeapErrors([&] { return HistorySoFar(runtime_).Read(internal::FormatTimes); });
}

void Profiler::WritePprof(const Device& device, const std::filesystem::path& path) const {
  WithHeapErrors([&] {
    const std::vector<Allocation> rows = AtPeak(device);
    internal::WriteFile(path, [&](std::ostream& out) { internal::WritePprof(rows, out); });
  });
}

void Profiler::WriteTrace(const std::filesystem::path& path) const {
  WithHeapErrors([&] {
    const internal::History& history = HistorySoFar(runtime_);
    internal::WriteFile(path, [&](std::ostream& out) {
      history.Read([&](const Recording& recording) { WriteTraceEvents(recording, out); });
    });
  });
}

void Profiler::WriteHtml(const std::filesystem::path& path) const {
  WithHeapErrors([&] {
    const internal::Profile profile = internal::TakeProfile(*this);
    internal::WriteFile(path, [&](std::ostream& out) { internal::WriteHtml(profile, out); });
  });
}

void Profiler::WriteJson(const std::filesystem::path& path) const {
  WithHeapErrors([&] {
    const internal::Profile profile = internal::TakeProfile(*this);
    internal::WriteFile(path, [&](std::ostream& out) { internal::WriteProfile(profile, out); });
  });
}

}  // namespace tally
