#include "tally/nn/parameter.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "tally/base/context.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/labelling.h"
#include "tally/ndarray/tracer.h"
#include "tally/nn/core/parameter_state.h"
#include "tally/profiler/scope.h"

namespace tally {
namespace internal {
namespace {

void CreateValue(ParameterState& state, const Shape& shape, const nn::Initializer& initializer) {
  const std::scoped_lock lock(state.materialize_mutex);
  if (state.has_value) return;
  if (!state.device) Reject(state.label.Path(), " has no device yet: Initialize its block first");
  if (!state.Fits(shape)) {
    Reject(state.label.Path(), " was declared as ", state.known_sizes, ", not as ", shape);
  }
  const TracerGuard untraced(nullptr);
  const OpScope scope(state.label);
  const NDArray value = Sample(initializer.distribution(), *state.device, shape, state.key);
  if (state.label.role == Role::kParameter && !state.frozen) MakeLeaf(value, state.label);
  state.leaf = StateOf(value).link;
  state.value = value;
  state.has_value = true;
}

void Rename(const NDArray& array, Label label, Role role) {
  label.role = role;
  StateOf(array).name = label.name;
  StateOf(array).buffer->Relabel(label);
}

}  // namespace

ParameterState& StateOf(const nn::Parameter& parameter) { return *parameter.state_; }

bool ParameterState::Fits(const Shape& shape) const {
  if (has_value) return shape == value.shape();
  return std::ranges::equal(known_sizes.dims(), shape.dims(), [](int64_t known, int64_t size) {
    return known == -1 || known == size;
  });
}

void ParameterState::Place(const Device& on, const Label& place, RandomKey values_key) {
  label = place;
  if (has_value) {
    Rename(value, label, label.role);
    if (leaf.node) Rename(leaf.node->slot->gradient, label, Role::kGradient);
    return;
  }
  device = on;
  key = values_key;
  if (initializer) CreateValue(*this, known_sizes, *initializer);
}

void ParameterState::SetFrozen(bool to) {
  if (label.role != Role::kParameter || frozen == to) return;
  if (has_value) {
    RejectWhileTracing(to ? "Freeze" : "Unfreeze");
    if (!to && !leaf.node) {
      MakeLeaf(value, label);
      leaf = StateOf(value).link;
    }
    StateOf(value).link = to ? TapeLink() : leaf;
  }
  SwitchFrozen(frozen, to, device);
}

void SwitchFrozen(bool& flag, bool to, const std::optional<Device>& device) {
  if (flag == to) return;
  if (device) {
    RejectWhileTracing(to ? "Freeze" : "Unfreeze");
    StateOf(*device).runtime.training_setup ^= absl::Hash<const bool*>()(&flag);
  }
  flag = to;
}

}  // namespace internal

namespace nn {

Parameter::Parameter(const Device& device, std::string name, const Shape& shape,
                     Initializer initializer, std::source_location where)
    : state_(std::make_shared<internal::ParameterState>()) {
  if (name.empty()) internal::Reject("a Parameter needs a name");
  state_->known_sizes = shape;
  state_->initializer = initializer;
  state_->Place(device,
                {.scope = internal::CurrentScope(),
                 .name = internal::SharedText(std::move(name)),
                 .role = Role::kParameter,
                 .where = where},
                internal::StateOf(device).runtime.random.Draw());
}

bool Parameter::has_value() const { return state_->has_value; }

NDArray Parameter::value() const {
  if (!has_value()) {
    internal::Reject(state_->label.Path(), " has no value yet: ",
                     state_->device ? "its shape is inferred at its block's first call"
                                    : "Initialize its block first");
  }
  return state_->value;
}

NDArray Parameter::grad() const {
  if (frozen()) internal::Reject(state_->label.Path(), " is frozen, and so has no gradient");
  return value().grad();
}

void Parameter::Freeze() const { state_->SetFrozen(true); }

void Parameter::Unfreeze() const { state_->SetFrozen(false); }

bool Parameter::frozen() const { return state_->frozen; }

void Parameter::Materialize(const Shape& shape, const Initializer& initializer) const {
  if (!has_value()) internal::CreateValue(*state_, shape, initializer);
}

}  // namespace nn
}  // namespace tally
