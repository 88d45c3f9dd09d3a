#include "tally/imperative/autograd/tape.h"

#include <algorithm>
#include <utility>

#include "tally/base/recycled.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/labelling.h"
#include "tally/imperative/record.h"
#include "tally/ndarray/tracer.h"

namespace tally {
namespace internal {
namespace {

void Keep(SavedArray& saved, const NDArray& array) {
  saved.array = array.Detach();
  saved.version = StateOf(array).buffer->version();
}

}  // namespace

// Defined here, so that making one does not first fill it with zeros.
TapeNode::TapeNode() = default;

TapeNode::~TapeNode() {
  census_entry.Leave(*this);
  // The outermost destructor drops the inputs of all that it sets off. It cannot take them from a
  // node whose use_count() is 1, which would not order it after another thread's last use.
  using Orphans = SmallVector<std::shared_ptr<TapeNode>, 4>;
  thread_local Orphans* outermost = nullptr;
  Orphans own;
  Orphans& orphans = outermost != nullptr ? *outermost : own;
  for (TapeLink& input : inputs) {
    if (input.node) orphans.push_back(std::move(input.node));
  }
  if (own.empty()) return;
  outermost = &own;
  while (!own.empty()) {
    const std::shared_ptr<TapeNode> dropped = std::move(own.back());
    own.pop_back();
  }
  outermost = nullptr;
}

uint64_t NextTapeTime(RuntimeState& runtime) {
  return runtime.tape_clock.fetch_add(1, std::memory_order_relaxed) + 1;
}

bool IsRecorded(std::span<const NDArray> inputs) {
  return context.recording && std::ranges::any_of(inputs, [](const NDArray& input) {
           return StateOf(input).link.node != nullptr;
         });
}

void RequireCurrentHistory(const ArrayState& array) {
  const TapeNode* node = array.link.node.get();
  if (node == nullptr || node->slot || array.linked_version == array.buffer->version()) return;
  Reject(node->label.Path(), " was changed in place outside recording, so its gradient would be ",
         "wrong; make the change while recording, or Detach it");
}

void RequireTracedHistory(const ArrayState& array) {
  const TapeNode* node = array.link.node.get();
  if (node == nullptr || node->slot || node->traced) return;
  Reject(node->label.Path(), " was recorded outside the captured function; pass it as an ",
         "argument, or Detach it");
}

std::shared_ptr<TapeNode> StartNode(std::shared_ptr<const GradientRule> rule,
                                    std::span<const NDArray> inputs, const Label& label) {
  auto node = MakeRecycled<TapeNode>();
  node->label = label;
  node->time = NextTapeTime(StateOf(inputs.front()).device->runtime);
  node->rule = std::move(rule);
  node->traced = CurrentTracer() != nullptr;
  for (const NDArray& input : inputs) {
    Attributed(label, node->rule->name(), [&] {
      RequireCurrentHistory(StateOf(input));
      if (node->traced) RequireTracedHistory(StateOf(input));
    });
    node->inputs.push_back(StateOf(input).link);
  }
  Saver saver(*node, StateOf(inputs.front()).InGluonReference());
  node->rule->Save(saver);
  for (SavedArray& saved : node->saved) {
    if (!saved.is_output) Keep(saved, inputs[saved.index]);
  }
  return node;
}

void FinishNode(const std::shared_ptr<TapeNode>& node, std::span<const NDArray> outputs) {
  for (SavedArray& saved : node->saved) {
    if (saved.is_output) Keep(saved, outputs[saved.index]);
    StateOf(saved.array).SetMaker(node->label);
  }
  for (const NDArray& array : outputs) {
    ArrayState& output = StateOf(array);
    if (IsFloating(output.spec.dtype)) {
      output.link = {node, static_cast<int>(node->outputs.size())};
      output.Enlist();  // It may be older than the detector, and now holds what is not.
      output.linked_version = output.buffer->version();
    }
    node->outputs.emplace_back(output.spec);
  }
  DeviceState& device = *StateOf(outputs.front()).device;
  if (!node->traced) node->census_entry.Enter(device.runtime.census, *node, device);
}

NDArray MakeView(std::shared_ptr<const GradientRule> rule, const NDArray& base,
                 const TensorSpec& spec, int64_t offset, const Name& name) {
  const Label label = LabelFor(rule->name(), name);
  NDArray view = Alias(base, spec, offset);
  StateOf(view).name = label.name;
  StateOf(view).SetMaker(label);
  StateOf(view).OpenWindow();
  if (IsRecorded({&base, 1})) FinishNode(StartNode(std::move(rule), {&base, 1}, label), {&view, 1});
  return view;
}

void MakeLeaf(const NDArray& array, Label label) {
  const ArrayState& state = StateOf(array);
  const bool of_parameter = std::exchange(label.role, Role::kGradient) == Role::kParameter;
  const OpScope scope(label);
  // The gradient of a real array is real, and outlasts the trace.
  const TracerGuard traced(state.buffer->placeholder() == nullptr ? nullptr : CurrentTracer());
  MakeLeaf(array, label, Filled(*state.device, state.spec.Compacted(), 0, {}));
  state.link.node->slot->of_parameter = of_parameter;
}

void MakeLeaf(const NDArray& array, const Label& label, NDArray gradient) {
  ArrayState& state = StateOf(array);
  auto leaf = MakeRecycled<TapeNode>();
  leaf->label = label;
  leaf->outputs.emplace_back(state.spec);
  leaf->slot = std::make_shared<GradientSlot>();
  leaf->slot->gradient = std::move(gradient);
  state.link = {std::move(leaf)};
}

std::shared_ptr<GradientSlot> SlotOf(const NDArray& array) {
  const TapeNode* node = StateOf(array).link.node.get();
  return node == nullptr ? nullptr : node->slot;
}

void SetStatus(const std::shared_ptr<GradientSlot>& slot, GradientSlot::Status status) {
  if (Tracer* tracer = CurrentTracer()) tracer->WillChange(slot);
  slot->status = status;
}

}  // namespace internal

void NDArray::AttachGrad(std::source_location where) {
  if (internal::SlotOf(*this) != nullptr) return;
  const internal::ArrayState& state = internal::StateOf(*this);
  internal::Label label = state.buffer->label();
  label.name = state.name;
  label.where = where;
  internal::Attributed(label, "AttachGrad",
                       [&] { internal::RequireFloating(state.spec, "the array"); });
  internal::MakeLeaf(*this, label);
  if (label.naming == internal::Label::Naming::kByUser) {
    label.role = Role::kParameter;
    state.buffer->SetGluonLabel(label);
  }
}

NDArray NDArray::grad() const {
  const auto slot = internal::SlotOf(*this);
  if (slot == nullptr || !slot->gradient.defined()) {
    internal::Reject(name(), " has no gradient: call AttachGrad on it before recording");
  }
  return slot->gradient;
}

}  // namespace tally
