#include "tally/graph/trace/trace.h"

#include <utility>

#include "tally/base/message.h"
#include "tally/imperative/dispatch.h"

namespace tally::internal {

NDArray BytesOf(DeviceState& device, std::shared_ptr<Buffer> buffer, SharedText name) {
  const auto spec = TensorSpec::RowMajor(DType::kUInt8, {static_cast<int64_t>(buffer->bytes())});
  return NDArray(MakeRecycled<ArrayState>(device, std::move(buffer), 0, spec, std::move(name)));
}

Trace::~Trace() {
  for (const auto& [key, before] : slots_) {
    before.slot->status = before.status;
    before.slot->reached_at = before.reached_at;
  }
  for (; !histories_.empty(); histories_.pop_back()) {
    const HistoryBefore& before = histories_.back();
    if (const auto array = before.array.lock()) {
      array->link = before.link;
      array->linked_version = before.linked_version;
    }
  }
}

std::shared_ptr<Buffer> Trace::NewPlaceholder(std::shared_ptr<Pool> pool, size_t bytes,
                                              const Label& label) {
  auto buffer = std::make_shared<Buffer>(std::move(pool), bytes,
                                         std::make_unique<Placeholder>(Placeholder{
                                             identity_, static_cast<int>(values_.size()), label}));
  values_.push_back({bytes, label});
  buffers_.push_back(buffer);
  return buffer;
}

bool Trace::Made(const Placeholder& placeholder) const {
  return placeholder.trace.lock() == identity_;
}

NDArray Trace::NewArgument(DeviceState& device, const TensorSpec& spec, const Label& label) {
  auto state = MakeRecycled<ArrayState>(device, device.NewBuffer(spec.ExtentBytes(), label), 0,
                                        spec, label.name);
  state->OpenWindow();
  return NDArray(std::move(state));
}

int Trace::ValueOf(const std::shared_ptr<Buffer>& buffer, DeviceState& device,
                   const SharedText& name) {
  if (device_ != nullptr && device_ != &device) {
    Reject("a captured function must stay on one device of one Runtime, but ", name.view(),
           " is on ", device.name, ", and earlier arrays are on ", device_->name);
  }
  device_ = &device;
  if (const Placeholder* placeholder = buffer->placeholder()) return placeholder->value;
  const auto [entry, added] = externals_.try_emplace(buffer.get(), values_.size());
  if (added) {
    values_.push_back({buffer->bytes(), buffer->label(), BytesOf(device, buffer, name)});
    buffers_.push_back(buffer);
  }
  return entry->second;
}

ValueView Trace::ViewOf(const NDArray& array) {
  const ArrayState& state = StateOf(array);
  RequireInReach(state);
  return {ValueOf(state.buffer, *state.device, state.name), state.offset, state.spec};
}

void Trace::Record(const Call& call) {
  TracedCall traced{.op = call.op.Clone(),
                    .label = call.label,
                    .guarded = call.op.traits().updates_state,
                    .cost = call.cost};
  traced.inputs.reserve(call.inputs.size());
  for (const NDArray& input : call.inputs) traced.inputs.push_back(ViewOf(input));
  for (const NDArray& output : call.outputs) {
    traced.outputs.push_back(ViewOf(output));
    const auto& array = SharedStateOf(output);
    if (array->buffer->placeholder() != nullptr) continue;
    histories_.push_back({array, array->link, array->linked_version});
  }
  if (call.workspace) traced.workspace = ViewOf(BytesOf(call.device, call.workspace, {}));
  calls_.push_back(std::move(traced));
}

void Trace::WillChange(const std::shared_ptr<GradientSlot>& slot) {
  slots_.try_emplace(slot.get(), SlotBefore{slot, slot->status, slot->reached_at});
}

std::vector<bool> Trace::Held() const {
  std::vector<bool> held;
  held.reserve(buffers_.size());
  for (const std::weak_ptr<Buffer>& buffer : buffers_) held.push_back(!buffer.expired());
  return held;
}

std::vector<SlotChange> Trace::SlotChanges() const {
  std::vector<SlotChange> changes;
  changes.reserve(slots_.size());
  for (const auto& [slot, before] : slots_) {
    changes.push_back(
        {before.slot, before.status, slot->status, slot->reached_at != before.reached_at});
  }
  return changes;
}

}  // namespace tally::internal
