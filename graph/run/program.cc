#include "tally/graph/run/program.h"

#include <algorithm>
#include <utility>

#include "tally/base/recycled_hash.h"
#include "tally/graph/fit/gradients.h"
#include "tally/graph/ir/compare.h"
#include "tally/graph/policy.h"

namespace tally::internal {
namespace {

// Under the outermost scope of the largest storage, where the call has no scope of its own.
Label ArenaLabel(const Ir& ir, std::source_location where) {
  SharedText scope = CurrentScope();
  if (scope.empty()) {
    const std::string_view path =
        std::ranges::max_element(ir.storages, {}, &Storage::bytes)->label.scope.view();
    scope = SharedText(std::string(path.substr(0, path.find(':'))));
  }
  return {.scope = scope,
          .name = SharedText::Static("arena"),
          .role = Role::kWorkspace,
          .where = where};
}

}  // namespace

std::shared_ptr<const Program> Program::Compile(Ir traced, DeviceState& device,
                                                const GraphFamily& family, const Options& options) {
  std::optional<Ir> kept = family.options.check ? std::optional(traced) : std::nullopt;
  const auto finish = [&](Ir ir, bool one_stage) {
    const GraphPolicy& policy = GraphPolicy::Of(device);
    ir = policy.Rewrite(std::move(ir), device.target);
    Plan plan = policy.MakePlan(
        ir, {device.pool, device.backend->alignment(), ArenaLabel(ir, family.where), one_stage});
    return Planned{std::move(ir), std::move(plan)};
  };
  const bool has_limit = options.room.budget != SIZE_MAX;
  const Ir to_fit = has_limit ? RemoveDeadCode(traced) : Ir();
  if (options.updates_early) traced = UpdateEarly(Schedule(traced, device.target)).ToIr();
  Planned planned = finish(std::move(traced), options.one_stage);
  if (!options.room.Holds(planned.need_bytes) && !planned.plan.allocations.empty()) {
    planned = Fit(to_fit, std::move(planned), device, options.room,
                  [&](Ir ir) { return finish(std::move(ir), /*one_stage=*/true); });
  }
  return std::make_shared<Program>(std::move(planned), std::move(kept), device);
}

Program::Program(Planned planned, std::optional<Ir> traced, DeviceState& device)
    : versions_(traced ? std::optional(Versions{std::move(*traced), planned.ir}) : std::nullopt),
      need_bytes_(planned.need_bytes),
      quicker_bytes_(planned.quicker_bytes),
      explanation_(std::move(planned.explanation)),
      ir_(planned.ir),
      plan_(std::move(planned.plan)),
      stages_(MakeStages(planned.ir, device)),
      counted_(OutsidePool::kGraphs, CountBytes()) {
  for (int input = 0; input < plan_.input_count; ++input) {
    const Value& value = planned.ir.values[planned.ir.inputs[input]];
    if (value.users.empty()) continue;
    input_uses_.push_back({input, value.replaced_by != kNoId ? Use::kUpdate : Use::kRead});
  }
}

std::vector<Stage> Program::MakeStages(const Ir& ir, DeviceState& device) const {
  std::vector<Stage> stages;
  stages.reserve(plan_.stages.size());
  NodeId begin = 0;
  size_t calls = 0;
  for (const Plan::Stage& stage : plan_.stages) {
    calls +=
        stages
            .emplace_back(ir, std::exchange(begin, stage.end), stage.end, ir_, calls, plan_, device)
            .call_count();
  }
  return stages;
}

size_t Program::CountBytes() const {
  size_t bytes = sizeof *this + explanation_.size() + ir_.HostBytes() +
                 ElementBytes(plan_.allocations, plan_.locations, plan_.stages);
  for (const Stage& stage : stages_) bytes += stage.HostBytes();
  for (const Plan::Allocation& allocation : plan_.allocations) {
    if (allocation.parts) bytes += ElementBytes(*allocation.parts);
  }
  return bytes;
}

// The traces come first, since a difference there names the very call that has changed.
void Program::RequireSameAs(std::span<const NDArray> outside, const Program& fresh,
                            std::span<const NDArray> fresh_outside) const {
  RequireSame({versions_->traced, outside}, {fresh.versions_->traced, fresh_outside});
  // What is done to fit depends on the room at the time.
  if (is_fitted() || fresh.is_fitted()) return;
  RequireSame({versions_->rewritten}, {fresh.versions_->rewritten});
}

bool Program::WritesToAnAlias(const Buffers& inputs, size_t outside) const {
  RecycledMap<const Buffer*, Use> seen;
  return std::ranges::any_of(input_uses_, [&](const Stage::BufferUse& use) {
    const Buffer* buffer = StateOf(inputs[use.buffer]).buffer.get();
    if (Writes(use.use)) buffer->RequireWritable();
    const auto other = seen.find(buffer);
    if (other != seen.end()) return Writes(use.use) || Writes(other->second);
    if (use.buffer + outside < inputs.size()) seen.emplace(buffer, use.use);
    return false;
  });
}

void Program::RequireRoom(DeviceState& device) const {
  if (stages_.size() < 2 || plan_.allocations.empty()) return;
  const auto largest = std::ranges::max_element(plan_.allocations, {}, &Plan::Allocation::bytes);
  device.pool.RequireRoom(plan_.peak_bytes, largest->label);
}

void Program::Acquire(DeviceState& device, const Plan::Stage& stage, size_t arena_bytes,
                      Buffers& buffers) const {
  for (const int buffer : stage.acquire) {
    const auto& [bytes, label, parts, shape] = plan_.AllocationOf(buffer);
    buffers[buffer] = BytesOf(
        device, device.NewBuffer(parts ? std::max(bytes, arena_bytes) : bytes, label, parts, shape),
        label.name);
  }
}

// Sharing is given up if there is no room for it, and a size is shared only once all has fitted.
void Program::AcquireShared(DeviceState& device, std::atomic<size_t>& shared_bytes,
                            Buffers& buffers) const {
  const Plan::Stage& stage = plan_.stages.front();
  const bool has_arena = !plan_.allocations.empty() && plan_.allocations.front().parts;
  if (!has_arena) return Acquire(device, stage, 0, buffers);
  const size_t own_bytes = plan_.allocations.front().bytes;
  if (const size_t bytes = shared_bytes; bytes > own_bytes) {
    try {
      return Acquire(device, stage, bytes, buffers);
    } catch (const OutOfMemory&) {
      for (const int buffer : stage.acquire) buffers[buffer] = {};
      shared_bytes = 0;
    }
  }
  Acquire(device, stage, 0, buffers);
  shared_bytes = own_bytes;
}

void Program::Run(DeviceState& device, Buffers& buffers, std::atomic<size_t>& shared_arena_bytes,
                  absl::FunctionRef<void()> make_results) const {
  buffers.resize(plan_.input_count + plan_.allocations.size());
  if (stages_.empty()) make_results();
  for (size_t i = 0; i < stages_.size(); ++i) {
    for (const int buffer : plan_.stages[i].release) buffers[buffer] = {};
    if (stages_.size() == 1) {
      AcquireShared(device, shared_arena_bytes, buffers);
    } else {
      Acquire(device, plan_.stages[i], 0, buffers);
    }
    if (i + 1 == stages_.size()) make_results();
    stages_[i].Run(device, buffers, shared_from_this());
  }
}

NDArray Program::Result(size_t index, const Buffers& buffers, SharedText name) const {
  const PackedIr::Operand& result = ir_.results()[index];
  const ArrayState& base = StateOf(BufferOf(result.storage, buffers));
  auto state = MakeRecycled<ArrayState>(*base.device, base.buffer, base.offset + result.offset,
                                        ir_.SpecOf(result), std::move(name));
  state->CountAsView();
  return NDArray(std::move(state));
}

}  // namespace tally::internal
