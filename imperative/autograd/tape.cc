#include "tally/imperative/autograd/tape.h"

#include <algorithm>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/guards.h"
#include "tally/base/op_scope.h"
#include "tally/base/recycled.h"
#include "tally/imperative/autograd/recomputation.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/record.h"

namespace tally {
namespace internal {
namespace {

void Keep(SavedArray& saved, const NDArray& array) {
  saved.array = array.Detach();
  saved.version = StateOf(array).buffer->version();
}

}  // namespace

ModeGuard::ModeGuard(Mode mode)
    : previous_{std::exchange(context.recording, mode.recording),
                std::exchange(context.training, mode.training)} {}

ModeGuard::~ModeGuard() {
  context.recording = previous_.recording;
  context.training = previous_.training;
}

// Defined here, so that making one does not first fill it with zeros.
TapeNode::TapeNode() = default;

TapeNode::~TapeNode() {
  registration.Leave(*this);
  // The outermost destructor drops the inputs of all that it sets off. It cannot take them from a
  // node whose use_count() is 1, which would not order it after another thread's last use.
  using Orphans = SmallVector<std::shared_ptr<TapeNode>, 4>;
  thread_local Orphans* outermost = nullptr;
  Orphans own;
  Orphans& orphans = outermost != nullptr ? *outermost : own;
  for (TapeLink& input : inputs) {
    try {
      if (input.node) orphans.push_back(std::move(input.node));
    } catch (const OutOfMemory&) {
      input.node.reset();  // Only the stack is left.
    }
  }
  if (own.empty()) return;
  outermost = &own;
  while (!own.empty()) {
    const std::shared_ptr<TapeNode> dropped = std::move(own.back());
    own.pop_back();
  }
  outermost = nullptr;
}

const TapeNode* NodeOf(const NDArray& array) {
  const std::shared_ptr<ArrayState>& state = SharedStateOf(array);
  if (Tracer* tracer = context.tracer; tracer != nullptr && state->trace != tracer->id()) {
    // The weak pointer keeps another node from taking this one's address.
    tracer->Require(state, [array = state.get(), expected = state->origin.get(),
                            reserved = std::weak_ptr(state->origin)] {
      return array->origin.get() == expected;
    });
  }
  return UnguardedNodeOf(*state);
}

TapeLink LinkOf(const NDArray& array) {
  if (NodeOf(array) == nullptr) return {};
  const ArrayState& state = StateOf(array);
  return {std::static_pointer_cast<TapeNode>(state.origin), state.origin_output};
}

void SetLink(const NDArray& array, TapeLink link) {
  ArrayState& state = StateOf(array);
  if (Tracer* tracer = context.tracer; tracer != nullptr && state.trace != tracer->id()) {
    tracer->UndoAtEnd([array, before = LinkOf(array), version = state.origin_version] {
      StateOf(array).origin = before.node;
      StateOf(array).origin_output = before.output;
      StateOf(array).origin_version = version;
    });
  }
  state.origin = std::move(link.node);
  state.origin_output = link.output;
  state.origin_version = state.buffer->version();
}

uint64_t NextTapeTime(RuntimeState& runtime) {
  return runtime.tape_clock.fetch_add(1, std::memory_order_relaxed) + 1;
}

bool IsRecorded(std::span<const NDArray> inputs) {
  return context.recording &&
         std::ranges::any_of(inputs, [](const NDArray& input) { return NodeOf(input) != nullptr; });
}

void RequireCurrentHistory(const ArrayState& array) {
  const TapeNode* node = UnguardedNodeOf(array);
  if (node == nullptr || node->slot || array.origin_version == array.buffer->version()) return;
  Reject(node->label.Path(), " was changed in place outside recording, so its gradient would be ",
         "wrong; make the change while recording, or Detach it");
}

void RequireSameTrace(const TapeNode* node) {
  if (node == nullptr || node->slot || node->trace == CurrentTrace()) return;
  if (node->trace != 0) {
    Reject(node->label.Path(), " was recorded while tracing, at ", node->label.Source(),
           "; return it from the captured function, or Detach it");
  }
  Reject(node->label.Path(), " was recorded outside the captured function; pass it as an ",
         "argument, or Detach it");
}

void RequireWholeGradient(std::string_view caller, const NDArray& array) {
  const auto [node, output] = LinkOf(array);
  const Bypass bypass = node->outputs[output].bypass;
  if (bypass == Bypass::kNone) return;
  if (bypass == Bypass::kByMatMul) {
    Reject(
        caller, ": MatMul has passed the gradient of ", array.name(), " straight to the ",
        "parameter that it is the transpose of; ask for the parameter's, or Clone the transpose");
  }
  Reject(caller, ": ", array.name(), " is a result of a captured function or hybridized block ",
         "that computes another result from it, and that part of its gradient stays inside; ",
         "divide the function there, or do not capture it");
}

std::shared_ptr<TapeNode> StartNode(std::shared_ptr<const GradientRule> rule,
                                    std::span<const NDArray> inputs, const Label& label) {
  auto node = MakeRecycled<TapeNode>();
  node->label = label;
  node->time = NextTapeTime(StateOf(inputs.front()).device->runtime);
  node->rule = std::move(rule);
  node->trace = CurrentTrace();
  for (const NDArray& input : inputs) {
    RequireCurrentHistory(StateOf(input));
    RequireSameTrace(node->inputs.emplace_back(LinkOf(input)).node.get());
  }
  Saver saver(*node, StateOf(inputs.front()).device->runtime.policy);
  node->rule->Save(saver);
  for (SavedArray& saved : node->saved) {
    if (!saved.is_output) Keep(saved, inputs[saved.index]);
  }
  return node;
}

void FinishNode(const std::shared_ptr<TapeNode>& node, std::span<const NDArray> outputs) {
  if (Recomputation* recomputation = CurrentRecomputation()) recomputation->Note(node);
  for (SavedArray& saved : node->saved) {
    if (saved.is_output) Keep(saved, outputs[saved.index]);
    StateOf(saved.array).SetMaker(node->label);
  }
  for (const NDArray& array : outputs) {
    ArrayState& output = StateOf(array);
    if (IsFloating(output.spec.dtype)) {
      SetLink(array, {node, static_cast<int>(node->outputs.size())});
      output.Register();  // An array from before a leak detector now holds a newer history.
    }
    node->outputs.emplace_back(output.spec);
  }
  DeviceState& device = *StateOf(outputs.front()).device;
  if (node->trace == 0) node->registration.Enter(device.runtime.registry, *node, device);
  if (node->trace != 0 || !device.runtime.history.running()) return;
  for (const SavedArray& saved : node->saved) StateOf(saved.array).buffer->NoteSaved(node->label);
}

NDArray MakeView(std::shared_ptr<const GradientRule> rule, const NDArray& base,
                 const TensorSpec& spec, int64_t offset, const Name& name) {
  const OpScope scope(rule->name(), name);
  const Label& label = scope.label();
  NDArray view = Alias(base, spec, offset);
  StateOf(view).name = label.name;
  StateOf(view).SetMaker(label);
  StateOf(view).CountAsView();
  if (IsRecorded({&base, 1})) FinishNode(StartNode(std::move(rule), {&base, 1}, label), {&view, 1});
  return view;
}

void MakeLeaf(const NDArray& array, Label label) {
  const ArrayState& state = StateOf(array);
  const bool of_parameter = std::exchange(label.role, Role::kGradient) == Role::kParameter;
  DeviceState& device = *state.device;
  const TensorSpec spec = state.spec.Compacted();
  const OpScope scope(label);
  const auto slot = context.tracer != nullptr && state.trace == CurrentTrace()
                        ? std::make_shared<GradientSlot>(device, Filled(device, spec, 0, {}))
                        : std::make_shared<GradientSlot>(device, spec, label);
  slot->of_parameter = of_parameter;
  if (device.runtime.policy.holds_all_gradients) slot->gradient();
  MakeLeaf(array, label, slot);
}

void MakeLeaf(const NDArray& array, const Label& label, std::shared_ptr<GradientSlot> slot) {
  auto leaf = MakeRecycled<TapeNode>();
  leaf->label = label;
  leaf->outputs.emplace_back(SpecOf(array));
  leaf->slot = std::move(slot);
  SetLink(array, {std::move(leaf)});
}

std::shared_ptr<GradientSlot> SlotOf(const NDArray& array) {
  const TapeNode* node = NodeOf(array);
  return node == nullptr ? nullptr : node->slot;
}

}  // namespace internal

void NDArray::AttachGrad(std::source_location where) {
  // A traced argument with a history has a slot too, but one without a gradient.
  const auto slot = internal::SlotOf(*this);
  if (slot != nullptr && (!slot->is_traced() || slot->held() != nullptr)) return;
  const internal::ArrayState& state = internal::StateOf(*this);
  internal::Label label = state.buffer->label();
  label.name = state.name;
  label.where = where;
  const internal::OpScope scope(&label, "AttachGrad");
  internal::RequireFloating(state.spec, "the array");
  internal::MakeLeaf(*this, label);
  if (label.naming == internal::Label::Naming::kByUser) {
    state.buffer->NoteUsage(internal::Usage::kNamedLeaf, label);
  }
}

NDArray NDArray::grad() const {
  const auto [node, output] = internal::LinkOf(*this);
  std::shared_ptr<internal::GradientSlot> slot;
  if (node) slot = node->slot ? node->slot : node->outputs[output].retained;
  if (slot != nullptr && slot->dropped.Get()) {
    internal::Reject(
        name(),
        " has no gradient now: a captured step with keep_gradients = false has consumed it; ",
        "read it before Step, or keep the gradients");
  }
  if (slot == nullptr || !slot->gradient().defined()) {
    internal::Reject(name(), " has no gradient: call AttachGrad on it before recording, or ",
                     "RetainGrad if it was computed while recording");
  }
  return slot->gradient();
}

}  // namespace tally
