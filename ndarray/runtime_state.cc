#include "tally/ndarray/runtime_state.h"

#include <utility>

#include "tally/backend/cpu/cpu_backend.h"
#include "tally/ndarray/tracer.h"

namespace tally::internal {

DeviceState::DeviceState(RuntimeState& runtime, std::string name, std::unique_ptr<Backend> backend)
    : runtime(runtime),
      name(std::move(name)),
      backend(std::move(backend)),
      pool(this->name, *this->backend, runtime.scheduler,
           {runtime.options.pool_rounding, runtime.options.gluon_rules}) {
  pool.SetBudget(runtime.options.memory_budget);
}

Device DeviceState::Handle() { return Device({runtime.shared_from_this(), this}); }

std::shared_ptr<Buffer> DeviceState::NewBuffer(size_t bytes, const Label& label,
                                               const LedgerParts& parts) {
  std::shared_ptr<Pool> owner(runtime.shared_from_this(), &pool);
  if (Tracer* tracer = CurrentTracer())
    return tracer->NewPlaceholder(std::move(owner), bytes, label);
  return std::make_shared<Buffer>(std::move(owner), bytes, label, parts);
}

std::shared_ptr<RuntimeState> RuntimeState::Create(const RuntimeOptions& options,
                                                   RuntimeParts parts) {
  if (!parts.executor) {
    parts.executor =
        options.gluon_rules ? MakeSerialExecutor() : MakeParallelExecutor(options.threads);
  }
  if (!parts.wrap_backend) {
    parts.wrap_backend = [](std::unique_ptr<Backend> backend) { return backend; };
  }
  // Tearing down waits for the threads. A child of fork has none, and a task is on one of them.
  return {new RuntimeState(options, std::move(parts)), [](RuntimeState* state) {
            if (!state->scheduler.inherited() && !state->scheduler.InsideTask()) delete state;
          }};
}

RuntimeState::RuntimeState(const RuntimeOptions& options, RuntimeParts parts)
    : options(options),
      scheduler(std::move(parts.executor)),
      engine(scheduler),
      profiler(*this),
      random(options.seed),
      cpu(*this, "cpu", parts.wrap_backend(MakeCpuBackend(scheduler.executor()))) {}

}  // namespace tally::internal
