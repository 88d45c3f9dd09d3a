#include "tally/graph/run/program.h"

#include <algorithm>
#include <utility>

#include "tally/base/recycled_hash.h"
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

Program::Program(Ir traced, const DeviceState& device, const GraphFamily& family, bool one_stage)
    : traced_(family.checks ? std::optional(traced) : std::nullopt),
      ir_(GraphPolicy::Of(device).Rewrite(std::move(traced))),
      plan_(GraphPolicy::Of(device).MakePlan(ir_, {device.pool, device.backend->alignment(),
                                                   ArenaLabel(ir_, family.where), one_stage})) {
  NodeId begin = 0;
  for (const Plan::Stage& stage : plan_.stages) {
    stages_.emplace_back(ir_, plan_, std::exchange(begin, stage.end), stage.end);
  }
  for (int input = 0; input < plan_.input_count; ++input) {
    const Value& value = ir_.values[ir_.inputs[input]];
    if (value.users.empty()) continue;
    input_uses_.push_back({input, value.replaced_by != kNoId ? Use::kUpdate : Use::kRead});
  }
  counted_.emplace(OutsidePool::kGraphs, HostBytes());
}

size_t Program::HostBytes() const {
  return sizeof *this + ir_.storages.size() * sizeof(Storage) + ir_.values.size() * sizeof(Value) +
         ir_.nodes.size() * sizeof(Node);
}

// The traces come first, since a difference there names the very call that has changed.
void Program::RequireSameAs(std::span<const NDArray> outside, const Program& fresh,
                            std::span<const NDArray> fresh_outside) const {
  RequireSame({*traced_, outside}, {*fresh.traced_, fresh_outside});
  RequireSame({ir_}, {fresh.ir_});
}

bool Program::WritesToAnAlias(const Buffers& inputs, size_t outside) const {
  RecycledMap<const Buffer*, Use> seen;
  return std::ranges::any_of(input_uses_, [&](const Stage::BufferUse& use) {
    const Buffer* buffer = StateOf(inputs[use.buffer]).buffer.get();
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
    const auto& [bytes, label, parts] = plan_.AllocationOf(buffer);
    buffers[buffer] = BytesOf(
        device, device.NewBuffer(parts ? std::max(bytes, arena_bytes) : bytes, label, parts),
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

void Program::Run(DeviceState& device, Buffers& buffers,
                  std::atomic<size_t>& shared_arena_bytes) const {
  buffers.resize(plan_.input_count + plan_.allocations.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    for (const int buffer : plan_.stages[i].release) buffers[buffer] = {};
    if (stages_.size() == 1) {
      AcquireShared(device, shared_arena_bytes, buffers);
    } else {
      Acquire(device, plan_.stages[i], 0, buffers);
    }
    stages_[i].Run(device, buffers, shared_from_this());
  }
}

NDArray Program::Result(size_t index, const Buffers& buffers, SharedText name) const {
  const Value& value = ir_.values[ir_.results[index]];
  const ArrayState& base = StateOf(BufferOf(ir_.results[index], buffers));
  auto state = MakeRecycled<ArrayState>(*base.device, base.buffer, base.offset + value.offset,
                                        value.spec, std::move(name));
  state->CountAsView();
  return NDArray(std::move(state));
}

}  // namespace tally::internal
