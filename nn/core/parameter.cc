#include "tally/nn/parameter.h"

#include <algorithm>

#include "tally/backend/convolution.h"
#include "tally/base/context.h"
#include "tally/base/guards.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/nn/core/block_tree.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

NDArray LaidOutChannelsLast(const NDArray& x) {
  if (HasChannelsLast(SpecOf(x))) return x;
  const NDArray copy =
      NewArray(*StateOf(x).device, WithChannelsLast(x.dtype(), x.shape()), context.op->label());
  return Invoke(CopyOp(x.dtype()), {x}, {}, {.targets = {&copy, 1}}).front();
}

void CreateValue(ParameterState& state, const Shape& shape,
                 const std::optional<nn::Initializer>& initializer) {
  const std::scoped_lock lock(state.materialize_mutex);
  if (state.has_value) return;
  if (!state.device) Reject(state.label.Path(), " has no device yet: Initialize its block first");
  if (!state.Fits(shape)) {
    Reject(state.label.Path(), " was declared as ", state.known_sizes, ", not as ", shape);
  }
  const bool trained = state.label.role == Role::kParameter && !state.frozen.Get();
  const Override untraced(context.tracer, nullptr);
  const Override not_cast(context.autocast, false);
  const OpScope scope(state.label);
  NDArray value = initializer ? Sample(initializer->distribution(), *state.device, shape,
                                       state.dtype, state.key)
                              : state.read(*state.device, state.dtype);
  if (state.convolves && StateOf(*state.device).target.is_gpu) value = LaidOutChannelsLast(value);
  if (state.zero_row) {
    const NDArray row = Slice(value, 0, *state.zero_row, *state.zero_row + 1);
    Invoke(FillOp(SpecOf(row), 0), {}, {}, {.targets = {&row, 1}});
  }
  if (trained) MakeLeaf(value, state.label);
  state.leaf = LinkOf(value);
  state.value = value;
  state.read = nullptr;
  state.generation.Advance();
  state.has_value = true;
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
  label.naming = Label::Naming::kByParameter;
  if (has_value) {
    StateOf(value).name = label.name;
    StateOf(value).buffer->Relabel(label);
    if (leaf.node) leaf.node->slot->Relabel(label);
    return;
  }
  device = on;
  key = values_key;
  if (initializer || read) CreateValue(*this, known_sizes, initializer);
}

void ParameterState::SetFrozen(bool to) {
  if (label.role != Role::kParameter || frozen.Get() == to) return;
  if (device) RejectWhileTracing(to ? "Freeze" : "Unfreeze");
  if (!to) {
    RequireTrainable();
    dtype = DType::kFloat32;
  }
  if (has_value) {
    if (!to && !leaf.node) {
      MakeLeaf(value, label);
      leaf = LinkOf(value);
    }
    SetLink(value, to ? TapeLink() : leaf);
  }
  frozen.Set(to);
  if (to && leaf.node && !leaf.node->slot->AwaitsUpdate()) leaf.node->slot->Release();
}

void ParameterState::RequireTrainable() const {
  if (label.role != Role::kParameter || !has_value || dtype == DType::kFloat32) return;
  Reject(label.Path(), " is ", dtype, ", which is too coarse to be trained; unfreeze it before it ",
         "has values, or call FreezeAs(DType::kFloat32) first");
}

void ParameterState::SetType(DType to) {
  if (label.role != Role::kParameter || dtype == to) return;
  if (device) RejectWhileTracing("FreezeAs");
  if (has_value) {
    const OpScope scope(label);
    value = Apply(CopyOp(to), {}, value);
    generation.Advance();
  }
  dtype = to;
}

void RequireFloat32OrBFloat16(DType dtype, std::string_view what) {
  if (Widened(dtype) == DType::kFloat32) return;
  Reject(what, " is ", dtype, ", but must be float32 or bfloat16");
}

}  // namespace internal

namespace nn {

Parameter::Parameter(const Device& device, const std::string& name, const Shape& shape,
                     Initializer initializer, std::source_location where)
    : state_(std::make_shared<internal::ParameterState>()) {
  if (name.empty()) internal::Reject("a Parameter needs a name");
  state_->known_sizes = shape;
  state_->initializer = initializer;
  state_->Place(device,
                {.scope = internal::CurrentScope(),
                 .name = internal::SharedText(name),
                 .role = Role::kParameter,
                 .where = where},
                internal::StateOf(device).runtime.random.Draw());
}

bool Parameter::has_value() const {
  state_->generation.Guard();
  return state_->has_value;
}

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

void Parameter::FreezeAs(DType dtype) const {
  internal::RequireFloat32OrBFloat16(dtype, "FreezeAs: the type");
  Freeze();
  state_->SetType(dtype);
}

void Parameter::Unfreeze() const { state_->SetFrozen(false); }

bool Parameter::frozen() const { return state_->frozen.Get(); }

void Parameter::Materialize(const Shape& shape, const Initializer& initializer) const {
  if (!state_->has_value) internal::CreateValue(*state_, shape, initializer);
}

}  // namespace nn
}  // namespace tally
