#include "tally/imperative/dispatch.h"

#include <utility>

#include "tally/base/op_scope.h"

namespace tally::internal {
namespace {

// A kernel's arguments, by value.
struct Operands {
  SmallVector<TensorView, 4> views;  // The inputs, then the outputs.
  size_t input_count = 0;
  std::span<std::byte> workspace;
  StepValues step;
};

void Launch(Backend& backend, const Operator& op, const Label& label, const Operands& operands) {
  const std::span<const TensorView> views = operands.views;
  const OpScope scope(&label, op.name());
  op.Execute(backend, {.inputs = views.first(operands.input_count),
                       .outputs = views.subspan(operands.input_count),
                       .workspace = operands.workspace,
                       .step = operands.step,
                       .label = &label});
}

class KernelTask final : public Task {
 public:
  KernelTask(const Call& call, Operands operands)
      : backend_(*call.device.backend),
        op_(call.op.Clone()),
        label_(call.label),
        operands_(std::move(operands)) {}

  void Run() override { Launch(backend_, *op_, label_, operands_); }

 private:
  Backend& backend_;
  std::shared_ptr<const Operator> op_;
  Label label_;
  Operands operands_;
};

Use UseOfOutput(const ArrayState& output, bool updates_state) {
  if (updates_state) return Use::kGuardedUpdate;
  return output.CoversBuffer() ? Use::kOverwrite : Use::kUpdate;
}

}  // namespace

void Dispatch(const Call& call) {
  const OpTraits traits = call.op.traits();
  Operands operands;
  operands.input_count = call.inputs.size();
  SmallVector<Access, 8> accesses;
  for (const NDArray& array : call.inputs) {
    const ArrayState& input = StateOf(array);
    operands.views.emplace_back(input.spec, input.data());
    accesses.emplace_back(&input.buffer->variable(), Use::kRead);
  }
  for (const NDArray& array : call.outputs) {
    const ArrayState& output = StateOf(array);
    operands.views.emplace_back(output.spec, output.data());
    accesses.emplace_back(&output.buffer->variable(), UseOfOutput(output, traits.updates_state));
  }
  if (call.workspace) {
    operands.workspace = {call.workspace->data(), call.workspace->bytes()};
    accesses.push_back({&call.workspace->variable(), Use::kOverwrite});
  }
  RuntimeState& runtime = call.device.runtime;
  if (traits.uses_step()) operands.step = call.op.NextStep(runtime.random);

  Scheduler& scheduler = runtime.scheduler;
  const auto launch = [&] { Launch(*call.device.backend, call.op, call.label, operands); };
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
