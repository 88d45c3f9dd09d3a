#include "tally/graph/trace/trace.h"

#include <utility>

#include "tally/base/message.h"

namespace tally::internal {

std::vector<NDArray> ArraysOf(std::span<const OutsideInput> inputs) {
  std::vector<NDArray> arrays;
  arrays.reserve(inputs.size());
  for (const OutsideInput& input : inputs) arrays.push_back(input.array);
  return arrays;
}

StorageId Trace::StorageOf(const std::shared_ptr<Buffer>& buffer) {
  const auto [entry, added] = storages_.try_emplace(buffer.get(), known_.size());
  if (added) {
    builder_.AddStorage({buffer->bytes(), buffer->label()});
    known_.push_back({buffer});
  }
  return entry->second;
}

StorageId Trace::StorageOf(const ArrayState& array) {
  array.buffer->RequireInReach();
  if (device_ && &StateOf(*device_) != array.device) {
    Reject("a captured function must stay on one device of one Runtime, but ", array.name.view(),
           " is on ", array.device->name, ", and earlier arrays are on ", *device_);
  }
  if (!device_) device_ = array.device->Handle();
  const StorageId storage = StorageOf(array.buffer);
  if (!builder_.IsWritten(storage) && IsFromOutside(*array.buffer)) {
    builder_.storage(storage).kind = Storage::Kind::kBorrowed;
    builder_.AddInput({storage, array.offset, array.spec});
    outside_.push_back(BytesOf(*array.device, array.buffer, array.name));
  }
  return storage;
}

StorageView Trace::Read(const NDArray& array) {
  const ArrayState& state = StateOf(array);
  const StorageId storage = StorageOf(state);
  if (!builder_.IsWritten(storage)) state.buffer->RejectPlaceholder();
  return {storage, state.offset, state.spec};
}

void Trace::AddInput(const NDArray& array, Storage::Kind kind) {
  const ArrayState& state = StateOf(array);
  const StorageId storage = StorageOf(state.buffer);
  builder_.storage(storage).kind = kind;
  builder_.AddInput({storage, state.offset, state.spec});
  StorageOf(state);
}

NDArray Trace::NewInput(DeviceState& device, const TensorSpec& spec, const Label& label,
                        Storage::Kind kind) {
  NDArray input(MakeRecycled<ArrayState>(device, device.NewBuffer(spec.ExtentBytes(), label), 0,
                                         spec, label.name));
  StateOf(input).CountAsView();
  AddInput(input, kind);
  return input;
}

void Trace::Record(const Call& call) {
  SmallVector<StorageView, 4> inputs;
  SmallVector<StorageView, 2> outputs;
  for (const NDArray& input : call.inputs) inputs.push_back(Read(input));
  for (const NDArray& array : call.outputs) {
    const ArrayState& output = StateOf(array);
    outputs.push_back({StorageOf(output), output.offset, output.spec});
  }
  builder_.AddCall({.op = call.op.Clone(),
                    .label = call.label,
                    .workspace = call.workspace ? StorageOf(call.workspace) : kNoId,
                    .cost = call.cost},
                   inputs, outputs);
  // Invoke is about to count a change of each real array, which has not happened yet.
  std::vector<std::shared_ptr<Buffer>> changed;
  for (const NDArray& output : call.outputs) {
    if (const auto& buffer = StateOf(output).buffer; buffer->placeholder() == nullptr) {
      changed.push_back(buffer);
    }
  }
  if (changed.empty()) return;
  UndoAtEnd([changed = std::move(changed)] {
    for (const auto& buffer : changed) buffer->UncountWrite();
  });
}

// A real gradient outlasts the trace, so the function may keep a handle to it.
const NDArray& Trace::GradientOf(GradientSlot& slot) {
  if (const auto known = gradients_.find(&slot); known != gradients_.end())
    return known->second.array;
  Gradient gradient{slot.shared_from_this()};
  if (Keeps(slot) || slot.HasMemory()) {
    const Override untraced(context.tracer, nullptr);
    gradient.array = slot.gradient();
  } else {
    gradient.array = slot.MakePlaceholder();
  }
  const Gradient& added = gradients_.emplace(&slot, std::move(gradient)).first->second;
  gradient_buffers_.emplace(StateOf(added.array).buffer.get(), &added);
  return added.array;
}

void Trace::NoteConsumed(GradientSlot& slot) {
  if (Keeps(slot) || slot.is_traced()) return;
  gradients_.at(&slot).consumed = true;
  slot.dropped.Set(true);
}

bool Trace::Save(const NDArray& array) {
  const StorageId storage = StorageOf(StateOf(array));
  if (!builder_.IsWritten(storage) || std::exchange(known_[storage].saved, true)) return false;
  builder_.Save(storage);
  return true;
}

std::vector<OutsideInput> Trace::outside() const {
  std::vector<OutsideInput> inputs;
  for (const NDArray& array : outside_) {
    const auto gradient = gradient_buffers_.find(StateOf(array).buffer.get());
    if (gradient == gradient_buffers_.end()) {
      inputs.push_back({array});
      continue;
    }
    const auto& [slot, unused, consumed] = *gradient->second;
    inputs.push_back(
        {.slot = slot, .consumed = consumed && (slot->dropped.Get() || slot->IsZeroed())});
  }
  return inputs;
}

std::vector<NDArray> Trace::HeldPlaceholders() const {
  std::vector<NDArray> held;
  for (const Known& known : known_) {
    std::shared_ptr<Buffer> buffer = known.buffer.lock();
    if (buffer && !IsFromOutside(*buffer))
      held.push_back(BytesOf(StateOf(*device_), std::move(buffer), {}));
  }
  return held;
}

}  // namespace tally::internal
