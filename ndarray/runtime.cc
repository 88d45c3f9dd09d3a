#include "tally/ndarray/runtime.h"

#include <utility>

#include "tally/backend/backends.h"
#include "tally/base/guards.h"
#include "tally/ndarray/runtime_state.h"

namespace tally {

Runtime::Runtime(const RuntimeOptions& options) : Runtime(options, {}) {}

Runtime::Runtime(const RuntimeOptions& options, internal::RuntimeParts parts)
    : state_(internal::RuntimeState::Create(options, std::move(parts))) {}

Runtime::~Runtime() { state_->scheduler.Drain(); }

bool Runtime::dry_run() const { return state_->options.dry_run; }

void Runtime::Seed(uint64_t seed) {
  internal::RejectWhileTracing("Seed");
  state_->random.Seed(seed);
  for (internal::DeviceState* gpu : state_->Gpus()) {
    if (gpu->dropout) gpu->dropout->Reseed();
  }
}

Device Runtime::cpu() { return state_->cpu.Handle(); }

int Runtime::GpuCount() { return internal::CountGpus().count; }

Device Runtime::gpu(int index) { return state_->Gpu(index).Handle(); }

Engine& Runtime::engine() { return state_->engine; }

Profiler& Runtime::profiler() { return state_->profiler; }

void Runtime::WaitAll() {
  state_->scheduler.WaitAll();
  state_->SynchronizeGpus();
}

}  // namespace tally
