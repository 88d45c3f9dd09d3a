#include "tally/graph/run/waves.h"

#include "tally/backend/cpu/cpu_call.h"
#include "tally/base/op_scope.h"
#include "tally/graph/ir/packed_ir.h"

namespace tally::internal {
namespace {

// Backend::Launch would give a part the whole team. Its other work is not needed: the caller
// flushes denormals, and no waves run while a profiler times kernels.
void LaunchPart(const CutCall& cut, int part, std::span<std::byte* const> addresses,
                std::span<const StepValues> steps, Executor& executor) {
  const PlacedCall& call = cut.call;
  SmallVector<TensorView, Segment::kMostOperands> views;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const auto [spec, buffer, offset] = cut.OperandOf(i, part);
    views.emplace_back(*spec, addresses[buffer] + offset);
  }
  KernelArgs args{.inputs = std::span(views).first(call.input_count),
                  .outputs = std::span(views).subspan(call.input_count),
                  .label = call.label};
  if (call.workspace_bytes > 0) {
    args.workspace = {addresses[call.workspace_buffer] + cut.WorkspaceOffset(part),
                      call.workspace_bytes};
  }
  if (call.step != kNoId) args.step = steps[call.step];
  const Operator& op = cut.OpOf(part);
  const OpScope scope(call.label, op.name());
  const bool shares = cut.parts < executor.threads();  // Then some threads are free to help.
  op.Launch(CpuCall{args, shares ? Parallel(executor) : Parallel::Alone()});
}

}  // namespace

void Segment::Run(std::span<std::byte* const> addresses, std::span<const StepValues> steps,
                  Executor& executor) const {
  for (const Wave& wave : waves) {
    Parallel(executor).For(std::ssize(wave), [&](int64_t strand) {
      for (const auto [call, part] : wave[strand]) {
        LaunchPart(calls[call], part, addresses, steps, executor);
      }
    });
  }
}

size_t Segment::HostBytes() const {
  size_t bytes = ElementBytes(calls, waves, specs) + specs.size() * sizeof(TensorSpec);
  for (const CutCall& cut : calls) {
    bytes += ElementBytes(cut.call.operands, cut.cuts, cut.part_ops) +
             (cut.part_ops.size() + (cut.own_op ? 1 : 0)) * kOperatorBytes;
  }
  for (const Wave& wave : waves) {
    bytes += ElementBytes(wave);
    for (const Strand& strand : wave) bytes += ElementBytes(strand);
  }
  return bytes;
}

}  // namespace tally::internal
