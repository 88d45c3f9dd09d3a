#include "tally/ndarray/device_state.h"

#include <utility>

#include "tally/base/guards.h"
#include "tally/base/recycled.h"
#include "tally/ndarray/runtime_state.h"

namespace tally::internal {

DeviceState::DeviceState(RuntimeState& runtime, std::string name, Target target,
                         std::unique_ptr<Backend> backend)
    : runtime(runtime),
      name(std::move(name)),
      target(target),
      backend(std::move(backend)),
      pool(this->name, *this->backend, runtime.scheduler,
           {runtime.options.pool_rounding, runtime.policy.separates_workspaces,
            runtime.options.on_memory_pressure}),
      dropout(runtime.policy.MakeDropout(*this)) {
  pool.SetBudget(runtime.options.memory_budget);
  if (runtime.history.running()) pool.ReportTo(&runtime.history);
}

Device DeviceState::Handle() { return Device({runtime.shared_from_this(), this}); }

std::shared_ptr<Buffer> DeviceState::NewBuffer(size_t bytes, const Label& label,
                                               const LedgerParts& parts) {
  std::shared_ptr<Pool> owner(runtime.shared_from_this(), &pool);
  if (const uint64_t trace = CurrentTrace()) {
    return std::make_shared<Buffer>(std::move(owner), bytes,
                                    std::make_unique<Placeholder>(trace, label));
  }
  return MakeRecycled<Buffer>(std::move(owner), bytes, label, parts);
}

bool DeviceState::PrefersCaller(int64_t cost, bool checks_indices) const {
  if (runtime.options.dry_run) return true;
  return target.is_gpu ? !checks_indices : runtime.scheduler.executor().PrefersCaller(cost);
}

}  // namespace tally::internal
