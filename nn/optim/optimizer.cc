#include "tally/nn/optimizer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "tally/base/guards.h"
#include "tally/base/heap.h"
#include "tally/base/message.h"
#include "tally/graph/trace/graph_cache.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/imperative/record.h"
#include "tally/nn/core/block_tree.h"
#include "tally/nn/optim/optimizer_state.h"
#include "tally/ops/update/update_op.h"

namespace tally {
namespace internal {
namespace {

// Null for a parameter that has no value yet.
std::shared_ptr<GradientSlot> SlotIfAny(const OptimizerState::Entry& entry) {
  return entry.parameter.has_value() ? SlotOf(entry.parameter.value()) : nullptr;
}

// Those that a Backward has reached since the last Step.
std::vector<int64_t> FreshEntries(const OptimizerState& state) {
  std::vector<int64_t> fresh;
  fresh.reserve(state.entries.size());
  RecycledVector<std::shared_ptr<GradientSlot>> slots;
  for (size_t i = 0; i < state.entries.size(); ++i) {
    auto slot = SlotIfAny(state.entries[i]);
    if (slot == nullptr) continue;
    if (slot->fresh.Get()) fresh.push_back(static_cast<int64_t>(i));
    slots.push_back(std::move(slot));
  }
  if (LastBackwardThrew(slots)) {
    Reject(state.method.name, ": the last Backward threw, so the gradients are incomplete");
  }
  if (fresh.empty() && !std::ranges::all_of(state.entries, &nn::Parameter::frozen,
                                            &OptimizerState::Entry::parameter)) {
    Reject(state.method.name, ": no Backward has reached any of its parameters since the last ",
           "Step; record the loss, and call Backward on it first");
  }
  return fresh;
}

// A frozen parameter may still have a gradient from before.
void ZeroFrozen(const std::shared_ptr<GradientSlot>& slot) {
  const bool has_memory = slot->HasMemory();
  if (has_memory || context.tracer == nullptr) slot->Zero();
  if (context.tracer == nullptr) return slot->Release();
  context.tracer->Require(slot,
                          [&slot = *slot, has_memory] { return slot.HasMemory() == has_memory; });
  if (has_memory) context.tracer->OnEachReplay([slot] { slot->Release(); });
}

NDArray NewState(DeviceState& device, const TensorSpec& spec, Label label) {
  label.role = Role::kOptimizerState;
  const Override untraced(context.tracer, nullptr);
  const OpScope scope(std::move(label));
  return Filled(device, spec, 0, {});
}

// If any of these entries has settings of its own, returns those of each, after bringing equal ones
// together.
std::vector<ParameterSettings> SortBySettings(const OptimizerState& state,
                                              std::vector<int64_t>& indices) {
  const auto settings_of = [&](int64_t index) { return state.entries[index].settings; };
  const ParameterSettings usual{.weight_decay = state.method.weight_decay};
  if (std::ranges::count(indices, usual, settings_of) == std::ssize(indices)) return {};
  std::ranges::sort(indices, {},
                    [&](int64_t index) { return std::pair(settings_of(index), index); });
  std::vector<ParameterSettings> settings(indices.size());
  std::ranges::transform(indices, settings.begin(), settings_of);
  return settings;
}

void UpdateByOperator(const OptimizerState& state, std::vector<int64_t>& indices,
                      std::source_location where) {
  std::vector<ParameterSettings> settings = SortBySettings(state, indices);
  Arrays gradients;
  Arrays targets;
  for (const int64_t index : indices) {
    const OptimizerState::Entry& entry = state.entries[index];
    targets.push_back(entry.parameter.value());
    targets.insert(targets.end(), entry.moments.begin(), entry.moments.end());
    gradients.push_back(entry.parameter.grad());
  }
  if (state.method.counts_steps) targets.push_back(state.step_counts);
  const auto op =
      state.method.make_operator(state.learning_rate, indices, std::ssize(state.entries));
  op->settings = std::move(settings);
  Invoke(*op, std::move(gradients), where, {.targets = targets});
}

// An update in place leases nothing, so a history would not show it otherwise.
void MarkUpdate(DeviceState& device) {
  if (!device.runtime.history.running()) return;
  device.pool.VisitHistory([&](History& history) { history.AddMark(device.name); });
}

void UpdateEntries(OptimizerState& state, std::vector<int64_t> indices,
                   std::source_location where) {
  const PauseRecording pause;
  for (const int64_t index : indices) state.EnsureState(state.entries[index], where);
  if (state.method.rule) {
    UpdateByRule(state, indices, where);
  } else {
    UpdateByOperator(state, indices, where);
  }
  if (context.tracer == nullptr)
    return MarkUpdate(SlotIfAny(state.entries[indices.front()])->device());
  for (const int64_t index : indices)
    CurrentRecorder().NoteConsumed(*SlotIfAny(state.entries[index]));
}

void Step(OptimizerState& state, std::source_location where) {
  const std::vector<int64_t> fresh = FreshEntries(state);
  std::vector<int64_t> written;
  written.reserve(fresh.size());
  for (const int64_t index : fresh) {
    GradientSlot& slot = *SlotIfAny(state.entries[index]);
    if (slot.AwaitsUpdate()) {
      written.push_back(index);
    } else if (context.tracer != nullptr) {
      // This makes it an input of the graph, so a replay notices an argument that is the same
      // memory.
      slot.Zero();
    }
  }
  if (!written.empty()) UpdateEntries(state, std::move(written), where);
  for (const int64_t index : fresh) SlotIfAny(state.entries[index])->fresh.Set(false);
}

void StepAsGraph(OptimizerState& state, std::source_location where) {
  if (!state.graphs) state.graphs = std::make_shared<GraphCache>(CaptureOptions(), where);
  const auto step = [&](std::vector<NDArray>& /*arguments*/) {
    state.generation->Guard();
    Step(state, where);
    return std::vector<NDArray>();
  };
  const PauseRecording pause;
  state.graphs->Call(step, {}, {});
}

void Configure(OptimizerState& state, const std::vector<nn::NamedParameter>& parameters,
               const nn::GroupOptions& options) {
  RejectWhileTracing("Configure");
  const std::string& name = state.method.name;
  RequireSetting(name, "learning_rate_scale", options.learning_rate_scale.value_or(1), INFINITY);
  RequireSetting(name, "weight_decay", options.weight_decay.value_or(0), INFINITY);
  std::map<const ParameterState*, ParameterSettings*> settings;
  for (OptimizerState::Entry& entry : state.entries) {
    settings.emplace(&StateOf(entry.parameter), &entry.settings);
  }
  for (const auto& [key, parameter] : parameters) {
    if (settings.contains(&StateOf(parameter))) continue;
    Reject(name, ": ", key, " is not one of its parameters; give it to the constructor too");
  }
  for (const auto& [key, parameter] : parameters) {
    ParameterSettings& own = *settings.at(&StateOf(parameter));
    const ParameterSettings wanted{options.learning_rate_scale.value_or(own.rate_scale),
                                   options.weight_decay.value_or(own.weight_decay)};
    if (std::exchange(own, wanted) != wanted) state.generation->Advance();
  }
}

void ZeroGrad(const OptimizerState& state) {
  for (const OptimizerState::Entry& entry : state.entries) {
    if (const auto slot = SlotIfAny(entry)) {
      slot->Zero();
    } else if (const auto& leaf = StateOf(entry.parameter).leaf.node;
               leaf && entry.parameter.frozen()) {
      ZeroFrozen(leaf->slot);
    }
  }
}

}  // namespace

OptimizerState& StateOf(const nn::Optimizer& optimizer) {
  if (!optimizer.state_) Reject("the Optimizer was moved from");
  optimizer.state_->generation->Guard();
  return *optimizer.state_;
}

void OptimizerState::EnsureState(Entry& entry, std::source_location where) {
  const NDArray parameter = entry.parameter.value();
  const ArrayState& value = StateOf(parameter);
  if (method.counts_steps && !step_counts.defined()) {
    step_counts =
        NewState(*value.device, TensorSpec::RowMajor(DType::kInt64, {std::ssize(entries)}),
                 {.scope = SharedText::Static("optimizer"),
                  .name = SharedText::Static("step_counts"),
                  .where = where});
  }
  while (std::ssize(entry.moments) < method.moments) {
    const TensorSpec spec{method.state_type, value.spec.shape, value.spec.strides};
    entry.moments.push_back(NewState(*value.device, spec, StateOf(entry.parameter).label));
  }
}

void RequireSetting(std::string_view optimizer, std::string_view setting, double value,
                    double limit) {
  if (value >= 0 && value < limit) return;
  Reject(optimizer, ": ", setting, " is ", value, ", but must be at least 0 and ",
         std::isinf(limit) ? "finite" : Message("below ", limit));
}

}  // namespace internal

namespace nn {

using internal::OptimizerState;

Optimizer::Optimizer(const std::vector<NamedParameter>& parameters, double learning_rate,
                     internal::UpdateMethod method)
    : state_(std::make_unique<OptimizerState>()) {
  internal::RejectWhileTracing("making an optimizer");
  state_->method = std::move(method);
  state_->learning_rate = std::make_shared<double>();
  set_learning_rate(learning_rate);
  if (parameters.empty()) internal::Reject(state_->method.name, ": there are no parameters");
  std::set<const internal::ParameterState*> seen;
  for (const auto& [key, parameter] : parameters) {
    const internal::ParameterState& state = internal::StateOf(parameter);
    if (state.label.role != Role::kParameter) {
      internal::Reject(state_->method.name, ": ", key, " is state, and has no gradient");
    }
    if (!seen.insert(&state).second) continue;
    state_->entries.push_back({.parameter = parameter,
                               .key = key,
                               .settings = {.weight_decay = state_->method.weight_decay}});
  }
}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;

Optimizer::~Optimizer() = default;

void Optimizer::Step(std::source_location where) {
  internal::WithHeapErrors([&] {
    OptimizerState& state = internal::StateOf(*this);
    const internal::Override phase(internal::context.phase, internal::Phase::kUpdate);
    const internal::Override not_cast(internal::context.autocast, false);
    if (state.method.rule) return internal::StepAsGraph(state, where);
    internal::Step(state, where);
  });
}

void Optimizer::Configure(const std::vector<NamedParameter>& parameters,
                          const GroupOptions& options) {
  internal::WithHeapErrors(
      [&] { internal::Configure(internal::StateOf(*this), parameters, options); });
}

void Optimizer::ZeroGrad() {
  internal::WithHeapErrors([&] { internal::ZeroGrad(internal::StateOf(*this)); });
}

double Optimizer::learning_rate() const {
  const std::shared_ptr<double>& rate = internal::StateOf(*this).learning_rate;
  if (internal::Tracer* tracer = internal::context.tracer) {
    tracer->Require(rate, [now = rate.get(), then = *rate] { return *now == then; });
  }
  return *rate;
}

void Optimizer::set_learning_rate(double rate) {
  internal::RejectWhileTracing("set_learning_rate");
  internal::RequireSetting(internal::StateOf(*this).method.name, "the learning rate", rate,
                           INFINITY);
  *internal::StateOf(*this).learning_rate = rate;
}

}  // namespace nn
}  // namespace tally
