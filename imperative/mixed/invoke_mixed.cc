#include "tally/imperative/mixed/invoke_mixed.h"

#include <utility>

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/mixed/mixed_op.h"

namespace tally::internal {
namespace {

bool IsFloat32Factor(const Operator& op, int input, const TensorSpec& spec) {
  return spec.dtype == DType::kFloat32 && op.KindOf(input, spec) == InputKind::kFactor;
}

// What `op` makes of float32 in place of bfloat16. A refusal names the types that the user gave.
Specs InferWidened(const Operator& op, InputSpecs inputs) {
  try {
    return op.Infer(Widened(inputs));
  } catch (const InvalidArgument&) {
    op.Infer(inputs);
    throw;
  }
}

}  // namespace

bool IsAutocast(const Operator& op, std::span<const NDArray> inputs) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].defined() && IsFloat32Factor(op, i, SpecOf(inputs[i]))) return true;
  }
  return false;
}

Arrays InvokeMixed(const Operator& op, Arrays& inputs, const Name& name,
                   const InvokeOptions& options) {
  const OpScope scope(op.name(), name, options.role);
  Specs specs = SpecsOf(inputs);
  Specs results = InferWidened(op, specs);
  for (int i = 0; context.autocast && i < std::ssize(inputs); ++i) {
    if (!IsFloat32Factor(op, i, specs[i])) continue;
    inputs[i] = Apply(CopyOp(DType::kBFloat16), {}, std::move(inputs[i]));
    specs[i] = SpecOf(inputs[i]);
  }

  const bool narrow = IsNarrow(op, specs);
  for (int i = 0; i < std::ssize(results); ++i) {
    if (results[i].dtype != DType::kFloat32) continue;
    const bool narrowed = i < std::ssize(options.targets)
                              ? options.targets[i].dtype() == DType::kBFloat16
                          : options.result_type ? options.result_type == DType::kBFloat16
                                                : narrow && !op.KeepsFloat32(i);
    if (narrowed) results[i].dtype = DType::kBFloat16;
  }
  const DeviceState& device =
      options.device != nullptr ? *options.device : *StateOf(inputs.front()).device;
  return Invoke(MixedOp(op, specs, results, device.target), std::move(inputs), name, options);
}

}  // namespace tally::internal
