#include "tally/ndarray/device_state.h"

#include <utility>

#include "tally/base/recycled.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/base/guards.h"

namespace tally::internal {

DeviceState::DeviceState(RuntimeState& runtime, std::string name, Target target,
                         std::unique_ptr<Backend> backend)
    : runtime(runtime),
      name(std::move(name)),
      target(target),
      backend(std::move(backend)),
      pool(this->name, *this->backend, runtime.scheduler,
           {runtime.options.pool_rounding, runtime.policy.separates_workspaces,
            runtime.options.on_memory_pressure}) {
  pool.SetBudget(runtime.options.memory_budget);
  if (runtime.history.running()) pool.ReportTo(&runtime.history);
}

DeviceState::~DeviceState() {
  if (dropout_state_) pool.Release(*dropout_state_);
}

Device DeviceState::Handle() { return Device({runtime.shared_from_this(), this}); }

std::shared_ptr<Buffer> DeviceState::NewBuffer(size_t bytes, const Label& label,
                                               const LedgerParts& parts) {
  std::shared_ptr<Pool> owner(runtime.shared_from_this(), &pool);
  if (const uint64_t trace = CurrentTrace()) {
    return std::make_shared<Buffer>(std::move(owner), bytes, std::make_unique<Placeholder>(trace, label));
  }
  return MakeRecycled<Buffer>(std::move(owner), bytes, label, parts);
}

bool DeviceState::PrefersCaller(int64_t cost, bool checks_indices) const {
  if (runtime.options.dry_run) return true;
  return target.is_gpu ? !checks_indices : runtime.scheduler.executor().PrefersCaller(cost);
}

void DeviceState::PrepareCudnnDropout(std::source_location where) {
  if (!target.cudnn_dropout || runtime.options.dry_run) return;  // Only the card knows its size.
  const std::scoped_lock lock(dropout_mutex_);
  if (dropout_state_) return;
  dropout_state_ =
      pool.Acquire(backend->DropoutStateBytes(), {.name = SharedText::Static("cudnn_dropout_state"),
                                                  .role = Role::kState,
                                                  .naming = Label::Naming::kAsResource,
                                                  .where = where});
  SeedDropoutState();
}

void DeviceState::ReseedCudnn() {
  const std::scoped_lock lock(dropout_mutex_);
  if (!dropout_state_) return;
  runtime.scheduler.Drain();  // Dropouts that were called earlier draw from the old seed.
  SeedDropoutState();
}

void DeviceState::SeedDropoutState() {
  Chunk& chunk = *dropout_state_->chunk;
  const std::span state(static_cast<std::byte*>(chunk.data), backend->DropoutStateBytes());
  const Access access{&chunk.variable, Use::kOverwrite};
  runtime.scheduler.Run([&] { backend->SeedDropout(state, runtime.random.Peek().seed); },
                        {&access, 1});
}

}  // namespace tally::internal
