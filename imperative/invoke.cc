#include "tally/imperative/invoke.h"

#include <algorithm>

#include "tally/base/heap.h"
#include "tally/imperative/autograd/recomputation.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/mixed/invoke_mixed.h"
#include "tally/imperative/record.h"

namespace tally::internal {
namespace {

[[noreturn]] void RejectDevices(const DeviceState& device, const DeviceState& other) {
  if (&other.runtime != &device.runtime) Reject("the arrays belong to different Runtimes");
  Reject("the arrays are on ", device.name, " and ", other.name, "; move one with To");
}

DeviceState& DeviceOfOutputs(std::span<const NDArray> inputs, const InvokeOptions& options) {
  DeviceState* device = nullptr;
  const auto check = [&](const ArrayState& array) {
    array.buffer->RequireInReach();
    if (device == nullptr) device = array.device;
    if (array.device != device) RejectDevices(*device, *array.device);
  };
  for (const NDArray& input : inputs) check(StateOf(input));
  for (const NDArray& target : options.targets) check(StateOf(target));
  return *(options.device != nullptr ? options.device : device);
}

void CheckTargets(InputSpecs results, std::span<const NDArray> targets) {
  for (size_t i = 0; i < targets.size(); ++i) {
    const TensorSpec& target = SpecOf(targets[i]);
    RequireWritable(target);
    StateOf(targets[i]).buffer->RequireWritable();
    if (target.dtype != results[i].dtype || target.shape != results[i].shape) {
      Reject("the result is ", results[i].dtype, " ", results[i].shape, ", but its target is ",
             target.dtype, " ", target.shape);
    }
  }
}

// A call's targets, sorted by buffer: an optimizer has thousands of them, and as many inputs.
class Targets {
 public:
  explicit Targets(std::span<const NDArray> arrays) {
    if (arrays.empty()) return;
    sorted_.reserve(arrays.size());
    for (const NDArray& array : arrays) sorted_.push_back(&StateOf(array));
    std::ranges::sort(sorted_, {}, BufferOf);
  }

  // Whether writing them could change a part of input `index` that the kernel has yet to read.
  bool Clobber(const Operator& op, int index, const ArrayState& input) const {
    if (sorted_.empty()) return false;
    const auto neighbours = std::ranges::equal_range(sorted_, BufferOf(&input), {}, BufferOf);
    return std::ranges::any_of(neighbours, [&](const ArrayState* target) {
      const bool in_step = target->offset == input.offset && target->spec.SameLayout(input.spec);
      if (in_step && op.MayOverwrite(index)) return false;
      return target->offset < input.offset + input.spec.ExtentBytes() &&
             input.offset < target->offset + target->spec.ExtentBytes();
    });
  }

 private:
  static const Buffer* BufferOf(const ArrayState* array) { return array->buffer.get(); }

  RecycledVector<const ArrayState*> sorted_;
};

Label AsWorkspace(Label label) {
  label.role = Role::kWorkspace;
  return label;
}

NDArray RowMajorCopy(const NDArray& input, const Label& label) {
  const PauseRecording pause;
  const OpScope scope(AsWorkspace(label));
  return Apply(CopyOp(input.dtype(), CopyOp::Order::kRowMajor), {}, input);
}

void CopyOnWrite(const NDArray& target) {
  const PauseRecording pause;
  const NDArray copy = Apply(CopyOp(target.dtype()), {}, target);
  ArrayState& state = StateOf(target);
  state.buffer = StateOf(copy).buffer;
  state.offset = 0;
  state.spec = SpecOf(copy);
  state.copy_on_write = false;
}

// An input that no handle, view or tape node can reach after this call, and that fits `result`.
// A slot that has released its gradient still watches the buffer, and may take it back.
const NDArray* FindDonor(const Operator& op, std::span<const NDArray> inputs,
                         const TensorSpec& result) {
  if (context.tracer != nullptr) return nullptr;  // A graph's plan decides that.
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& state = SharedStateOf(inputs[i]);
    if (state.use_count() == 1 && state->buffer.use_count() == 1 && !state->buffer->is_watched() &&
        !state->buffer->is_borrowed() &&
        IsDonatable(op, static_cast<int>(i), state->spec, state->buffer->bytes(), result)) {
      return &inputs[i];
    }
  }
  return nullptr;
}

Arrays MakeOutputs(const Operator& op, std::span<const NDArray> inputs, InputSpecs results,
                   DeviceState& device, const Label& label) {
  Arrays outputs;
  if (const NDArray* donor = FindDonor(op, inputs, results.front())) {
    ArrayState& output = StateOf(outputs.emplace_back(Alias(*donor, results.front())));
    output.name = label.name;
    output.CountAsView();
    output.buffer->Relabel(label, PackedShape(results.front()));
  }
  for (const TensorSpec& result : results.subspan(outputs.size())) {
    outputs.push_back(NewArray(device, result, label));
  }
  return outputs;
}

[[gnu::always_inline]] inline Arrays CheckAndRun(const Operator& op, Arrays& inputs,
                                                 const Name& name, const InvokeOptions& options) {
  const OpScope scope(op.name(), name, options.role);
  const Label& label = scope.label();
  const std::span<NDArray> operands(inputs);
  DeviceState& device = DeviceOfOutputs(operands, options);
  for (const NDArray& target : options.targets) {
    if (StateOf(target).copy_on_write) CopyOnWrite(target);
  }
  Specs specs = SpecsOf(operands);
  Specs results = op.Infer(specs);
  CheckTargets(results, options.targets);

  std::shared_ptr<TapeNode> node;
  if (IsRecorded(operands) && std::ranges::any_of(results, IsFloating, &TensorSpec::dtype)) {
    node = StartNode(op.Clone(), operands, label);
  }

  const Targets targets(options.targets);
  bool copied = false;
  for (int i = 0; i < std::ssize(operands); ++i) {
    const ArrayState& input = *Handles::Of(operands[i]);
    if (op.AcceptsLayout(i, input.spec) && !targets.Clobber(op, i, input)) continue;
    operands[i] = RowMajorCopy(operands[i], label);
    specs[i] = SpecOf(operands[i]);
    copied = true;
  }
  if (copied) results = op.Infer(specs);  // A result may follow its operand's layout.

  Arrays outputs = options.targets.empty() ? MakeOutputs(op, operands, results, device, label)
                                           : Arrays(options.targets.begin(), options.targets.end());
  std::shared_ptr<Buffer> workspace;
  if (const size_t bytes = op.WorkspaceBytes(specs, device.target); bytes > 0) {
    workspace = device.NewBuffer(bytes, AsWorkspace(label));
  }

  const Call call{.op = op,
                  .label = label,
                  .device = device,
                  .inputs = operands,
                  .outputs = outputs,
                  .workspace = workspace,
                  .in_place = !options.targets.empty(),
                  .cost = op.Cost(specs, results)};
  if (Recomputation* recomputation = CurrentRecomputation()) recomputation->Note(call);
  if (context.tracer != nullptr) {
    CurrentRecorder().Record(call);
  } else {
    Dispatch(call);
  }
  for (const NDArray& target : options.targets) StateOf(target).buffer->NoteWrite();
  if (node) FinishNode(node, outputs);
  return outputs;
}

}  // namespace

Arrays Invoke(const Operator& op, Arrays inputs, const Name& name, const InvokeOptions& options) {
  return WithHeapErrors([&] {
    if (IsMixed(op, inputs, options)) [[unlikely]]
      return InvokeMixed(op, inputs, name, options);
    return CheckAndRun(op, inputs, name, options);
  });
}

}  // namespace tally::internal
