#include <utility>

#include "tally/imperative/invoke.h"

namespace tally::internal {
namespace {

using KernelViews = SmallVector<TensorView, 4>;  // The inputs, then the outputs.

class KernelTask final : public Task {
 public:
  [[gnu::noinline]] KernelTask(const Call& call, const KernelArgs& args, KernelViews&& views)
      : backend_(*call.device.backend),
        op_(call.op.Clone()),
        label_(call.label),
        views_(std::move(views)),
        args_{.inputs = std::span(views_).first(args.inputs.size()),
              .outputs = std::span(views_).last(args.outputs.size()),
              .workspace = args.workspace,
              .step = args.step,
              .label = &label_} {}

  void Run() override {
    const OpScope scope(&label_, op_->name());
    op_->Execute(backend_, args_);
  }

 private:
  Backend& backend_;
  std::shared_ptr<const Operator> op_;
  Label label_;
  KernelViews views_;
  KernelArgs args_;
};

}  // namespace

void Dispatch(const Call& call) {
  const OpTraits traits = call.op.traits();
  KernelViews views;
  SmallVector<Access, 8> accesses;
  const auto add = [&](const ArrayState& array, Use use) {
    Variable* const variable = &array.buffer->variable();
    std::byte* const data = array.data();
    views.emplace_back(array.spec, data);
    accesses.emplace_back(variable, use);
  };
  for (const NDArray& input : call.inputs) add(*Handles::Of(input), Use::kRead);
  for (const NDArray& array : call.outputs) {
    const ArrayState& output = *Handles::Of(array);
    add(output, traits.updates_state                      ? Use::kGuardedUpdate
                : !call.in_place || output.CoversBuffer() ? Use::kOverwrite
                                                          : Use::kUpdate);
  }
  KernelArgs args{.inputs = {views.data(), call.inputs.size()},
                  .outputs = {views.data() + call.inputs.size(), call.outputs.size()},
                  .label = &call.label};
  if (call.workspace) [[unlikely]] {
    args.workspace = {call.workspace->data(), call.workspace->bytes()};
    accesses.emplace_back(&call.workspace->variable(), Use::kOverwrite);
  }
  RuntimeState& runtime = call.device.runtime;
  if (traits.uses_step()) [[unlikely]]
    args.step = call.op.NextStep(runtime.random);

  Scheduler& scheduler = runtime.scheduler;
  const auto launch = [&] { call.op.Execute(*call.device.backend, args); };
  using enum Operator::Placement;
  const Operator::Placement placement = traits.has_side_effects ? call.op.placement() : kAny;
  if (placement == kCaller && &call.device == &runtime.cpu) return scheduler.Run(launch, accesses);
  if (placement != kWorker && call.device.PrefersCaller(call.cost, traits.checks_indices) &&
      scheduler.TryRun(launch, accesses)) [[likely]] {
    return;
  }
  scheduler.Push(std::make_unique<KernelTask>(call, args, std::move(views)), accesses);
}

}  // namespace tally::internal
