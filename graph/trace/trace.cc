#include "tally/graph/trace/trace.h"

#include <utility>

#include "tally/base/message.h"

namespace tally::internal {

StorageId Trace::StorageOf(const std::shared_ptr<Buffer>& buffer) {
  const auto [entry, added] = storages_.try_emplace(buffer.get(), ir_.storages.size());
  if (added) {
    ir_.storages.push_back({buffer->bytes(), buffer->label()});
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
  if (known_[storage].latest == kNoId && array.buffer->placeholder() == nullptr) {
    ir_.storages[storage].kind = Storage::Kind::kBorrowed;
    known_[storage].latest = ir_.inputs.emplace_back(NewValue(storage, array.offset, array.spec));
    outside_.push_back(BytesOf(*array.device, array.buffer, array.name));
  }
  return storage;
}

ValueId Trace::NewValue(StorageId storage, size_t offset, const TensorSpec& spec) {
  ir_.values.push_back({storage, offset, spec});
  return static_cast<ValueId>(ir_.values.size() - 1);
}

ValueId Trace::ValueOf(const NDArray& array) {
  const ArrayState& state = StateOf(array);
  const StorageId storage = StorageOf(state);
  const ValueId latest = known_[storage].latest;
  if (latest == kNoId) state.buffer->RejectPlaceholder();
  if (ir_.values[latest].offset == state.offset && ir_.values[latest].spec == state.spec)
    return latest;
  const ValueId view = NewValue(storage, state.offset, state.spec);
  ir_.nodes.push_back({.inputs = {latest}, .outputs = {view}});
  return view;
}

void Trace::AddInput(const NDArray& array, Storage::Kind kind) {
  const ArrayState& state = StateOf(array);
  const StorageId storage = StorageOf(state.buffer);
  ir_.storages[storage].kind = kind;
  known_[storage].latest = ir_.inputs.emplace_back(NewValue(storage, state.offset, state.spec));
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
  Node node{.op = call.op.Clone(), .label = call.label, .cost = call.cost};
  node.inputs.reserve(call.inputs.size());
  for (const NDArray& input : call.inputs) node.inputs.push_back(ValueOf(input));
  for (const NDArray& output : call.outputs) StorageOf(StateOf(output));  // It may throw.
  for (const NDArray& array : call.outputs) {
    const ArrayState& output = StateOf(array);
    const StorageId storage = StorageOf(output.buffer);
    const ValueId value = node.outputs.emplace_back(NewValue(storage, output.offset, output.spec));
    ir_.values[value].replaces = std::exchange(known_[storage].latest, value);
    // Invoke is about to count a change of a real array, which has not happened yet.
    if (output.buffer->placeholder() == nullptr) {
      UndoAtEnd([buffer = output.buffer] { buffer->BumpVersion(-1); });
    }
  }
  if (call.workspace) node.workspace = StorageOf(call.workspace);
  ir_.nodes.push_back(std::move(node));
}

bool Trace::Save(const NDArray& array) {
  const StorageId storage = StorageOf(StateOf(array));
  if (known_[storage].latest == kNoId || std::exchange(known_[storage].saved, true)) return false;
  ir_.saved.push_back(known_[storage].latest);
  return true;
}

std::vector<NDArray> Trace::HeldPlaceholders() const {
  std::vector<NDArray> held;
  for (const Known& known : known_) {
    std::shared_ptr<Buffer> buffer = known.buffer.lock();
    if (buffer && buffer->placeholder() != nullptr)
      held.push_back(BytesOf(StateOf(*device_), std::move(buffer), {}));
  }
  return held;
}

}  // namespace tally::internal
