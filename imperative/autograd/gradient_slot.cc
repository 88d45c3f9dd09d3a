#include "tally/imperative/autograd/gradient_slot.h"

#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"

namespace tally::internal {

GradientSlot::GradientSlot(DeviceState& device, const TensorSpec& spec, Label label)
    : device_(device.Handle()), spec_(spec), label_(std::move(label)) {}

GradientSlot::GradientSlot(DeviceState& device, NDArray gradient)
    : device_(device.Handle()),
      spec_(gradient.defined() ? SpecOf(gradient) : TensorSpec()),
      label_(gradient.defined() ? StateOf(gradient).buffer->label() : Label()),
      is_traced_(true),
      is_held_(gradient.defined()),
      gradient_(std::move(gradient)) {}

void GradientSlot::Relabel(const Label& label) {
  label_ = label;
  label_.role = Role::kGradient;
  if (is_held_) StateOf(gradient_).name = label.name;
  if (const auto buffer = is_held_ ? StateOf(gradient_).buffer : released_.lock()) {
    buffer->Relabel(label_);
  }
}

const NDArray& GradientSlot::gradient() {
  if (is_traced_) return gradient_;
  if (context.tracer != nullptr) return CurrentRecorder().GradientOf(*this);
  if (!is_held_) Acquire();
  return gradient_;
}

// No lock is held while it is made, because the pool may wait for a user's task.
void GradientSlot::Acquire() {
  NDArray gradient;
  if (std::shared_ptr<Buffer> kept = released_.lock()) {
    gradient = NDArray(MakeRecycled<ArrayState>(device(), std::move(kept), 0, spec_, label_.name));
    StateOf(gradient).CountAsView();
  } else {
    const OpScope scope(label_);
    gradient = Filled(device(), spec_, 0, {});
    StateOf(gradient).buffer->ReportWritesTo(written_);
  }
  const std::scoped_lock lock(mutex_);
  if (is_held_) return;
  gradient_ = std::move(gradient);
  is_held_ = true;
}

void GradientSlot::Release() {
  if (device().runtime.policy.holds_all_gradients || !is_held_.exchange(false)) return;
  released_ = StateOf(gradient_).buffer;
  gradient_ = {};
}

void GradientSlot::Forget() {
  Release();
  released_.reset();
}

NDArray GradientSlot::MakePlaceholder() const {
  NDArray placeholder = NewArray(device(), spec_, label_);
  StateOf(placeholder).buffer->ReportWritesTo(written_);
  return placeholder;
}

// A replay cannot know whether there will be memory to clear, so a trace makes sure of it.
void GradientSlot::Zero() {
  if (HasMemory() || context.tracer != nullptr) {
    Invoke(FillOp(spec_, 0), {}, {}, {.targets = {&gradient(), 1}});
  }
  written_->Set(false);
  incomplete.Set(false);
  dropped.Set(false);
}

}  // namespace tally::internal
