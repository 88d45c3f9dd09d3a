#include <utility>

#include "absl/container/fixed_array.h"
#include "tally/imperative/invoke.h"

namespace tally::internal {
namespace {

// A kernel's arguments, by value.
struct Operands {
  SmallVector<TensorView, 4> views;  // The inputs, then the outputs.
  size_t input_count = 0;
  std::span<std::byte> workspace;
  StepValues step;
};

KernelArgs ArgsOf(const Operands& operands, const Label& label) {
  const std::span<const TensorView> views = operands.views;
  return {.inputs = views.first(operands.input_count),
          .outputs = views.subspan(operands.input_count),
          .workspace = operands.workspace,
          .step = operands.step,
          .label = &label};
}

class KernelTask final : public Task {
 public:
  KernelTask(const Call& call, Operands operands)
      : backend_(*call.device.backend),
        op_(call.op.Clone()),
        label_(call.label),
        operands_(std::move(operands)) {}

  void Run() override {
    const OpScope scope(&label_, op_->name());
    op_->Execute(backend_, ArgsOf(operands_, label_));
  }

 private:
  Backend& backend_;
  std::shared_ptr<const Operator> op_;
  Label label_;
  Operands operands_;
};

}  // namespace

void Dispatch(const Call& call) {
  const OpTraits traits = call.op.traits();
  Operands operands;
  operands.input_count = call.inputs.size();
  absl::FixedArray<Access, 8, Recycled<Access>> accesses(call.inputs.size() + call.outputs.size() +
                                                         (call.workspace ? 1 : 0));
  Access* access = accesses.data();
  const auto add = [&](const ArrayState& array, Use use) {
    operands.views.emplace_back(array.spec, array.data());
    *access++ = {&array.buffer->variable(), use};
  };
  for (const NDArray& input : call.inputs) add(*Handles::Of(input), Use::kRead);
  for (const NDArray& array : call.outputs) {
    const ArrayState& output = *Handles::Of(array);
    add(output, traits.updates_state                      ? Use::kGuardedUpdate
                : !call.in_place || output.CoversBuffer() ? Use::kOverwrite
                                                          : Use::kUpdate);
  }
  if (call.workspace) {
    operands.workspace = {call.workspace->data(), call.workspace->bytes()};
    *access = {&call.workspace->variable(), Use::kOverwrite};
  }
  RuntimeState& runtime = call.device.runtime;
  if (traits.uses_step()) operands.step = call.op.NextStep(runtime.random);

  Scheduler& scheduler = runtime.scheduler;
  const auto launch = [&] { call.op.Execute(*call.device.backend, ArgsOf(operands, call.label)); };
  using enum Operator::Placement;
  const Operator::Placement placement = traits.has_side_effects ? call.op.placement() : kAny;
  if (placement == kCaller && &call.device == &runtime.cpu) return scheduler.Run(launch, accesses);
  if (placement != kWorker && call.device.PrefersCaller(call.cost, traits.checks_indices) &&
      scheduler.TryRun(launch, accesses)) {
    return;
  }
  scheduler.Push(std::make_unique<KernelTask>(call, std::move(operands)), accesses);
}

}  // namespace tally::internal
