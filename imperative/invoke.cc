#include "tally/imperative/invoke.h"

#include <algorithm>

#include "tally/base/heap.h"
#include "tally/imperative/autograd/recomputation.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/mixed/invoke_mixed.h"
#include "tally/imperative/record.h"
#include "tally/imperative/weight_copy.h"

namespace tally::internal {
namespace {

[[noreturn, gnu::noinline]] void RejectDevices(const DeviceState& device,
                                               const DeviceState& other) {
  if (&other.runtime != &device.runtime) Reject("the arrays belong to different Runtimes");
  Reject("the arrays are on ", device.name, " and ", other.name, "; move one with To");
}

// Throws unless this thread may use `array` on `device`.
[[gnu::always_inline]] inline void RequireOn(const DeviceState& device, const ArrayState& array) {
  array.buffer->RequireInReach();
  if (array.device != &device) RejectDevices(device, *array.device);
}

// That of the first input or target, if the call has one.
DeviceState& DeviceOfOperands(std::span<const NDArray> inputs, const InvokeOptions& options) {
  if (!inputs.empty()) return *StateOf(inputs.front()).device;
  return options.targets.empty() ? *options.device : *StateOf(options.targets.front()).device;
}

[[gnu::noinline]] void CheckTargets(InputSpecs results, std::span<const NDArray> targets) {
  for (size_t i = 0; i < targets.size(); ++i) {
    const TensorSpec& target = SpecOf(targets[i]);
    RequireWritable(target);
    StateOf(targets[i]).buffer->RequireWritable();
    RejectWriteToWeightCopy(StateOf(targets[i]));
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
    sorted_.reserve(arrays.size());
    for (const NDArray& array : arrays) sorted_.push_back(&StateOf(array));
    std::ranges::sort(sorted_, {}, BufferOf);
  }

  // Whether writing them could change a part of input `index` that the kernel has yet to read.
  bool Clobber(const Operator& op, int index, const ArrayState& input) const {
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

  SmallVector<const ArrayState*, 4> sorted_;
};

Label AsWorkspace(Label label) {
  label.role = Role::kWorkspace;
  return label;
}

// Replaces each input that the kernel cannot take, or that it would overwrite too early, by a
// row-major copy. Returns whether there was one.
[[gnu::noinline]] bool CopyUnfit(const Operator& op, std::span<NDArray> inputs,
                                 std::span<const NDArray> arrays, const Label& label) {
  const Targets targets(arrays);
  bool copied = false;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const ArrayState& input = StateOf(inputs[i]);
    if (op.AcceptsLayout(i, input.spec) && !targets.Clobber(op, i, input)) continue;
    const PauseRecording pause;
    const OpScope scope(AsWorkspace(label));
    inputs[i] = Apply(CopyOp(input.spec.dtype, CopyOp::Order::kRowMajor), {}, inputs[i]);
    copied = true;
  }
  return copied;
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

[[gnu::noinline]] void PrepareTargets(const DeviceState& device, std::span<const NDArray> targets) {
  for (const NDArray& target : targets) RequireOn(device, StateOf(target));
  for (const NDArray& target : targets) {
    if (StateOf(target).copy_on_write) CopyOnWrite(target);
  }
}

// An input that no handle, view or tape node can reach after this call, and that fits `result`.
// A slot that has released its gradient still watches the buffer, and may take it back.
const NDArray* FindDonor(const Operator& op, std::span<const NDArray> inputs,
                         const TensorSpec& result) {
  if (context.tracer != nullptr) return nullptr;  // A graph's plan decides that.
  for (const NDArray& input : inputs) {
    const auto& state = Handles::Of(input);
    if (IsUnshared(input) && !state->buffer->is_watched() &&
        IsDonatable(op, static_cast<int>(&input - inputs.data()), state->spec,
                    state->buffer->bytes(), result)) [[unlikely]] {
      return &input;
    }
  }
  return nullptr;
}

[[gnu::noinline]] NDArray TakeOver(const NDArray& donor, const TensorSpec& result,
                                   const Label& label) {
  NDArray output = Alias(donor, result);
  ArrayState& state = StateOf(output);
  state.name = label.name;
  state.CountAsView();
  state.buffer->Relabel(label, PackedShape(result));
  return output;
}

[[gnu::always_inline]] inline Arrays CheckAndRun(const Operator& op, std::span<NDArray> inputs,
                                                 const Name& name, const InvokeOptions& options) {
  const OpScope scope(op.name(), name, options.role);
  const Label& label = scope.label();
  const std::span<const NDArray> targets = options.targets;
  const bool in_place = !targets.empty();
  DeviceState& source = DeviceOfOperands(inputs, options);
  DeviceState& device = options.device != nullptr ? *options.device : source;
  if (in_place) [[unlikely]]
    PrepareTargets(source, targets);

  Specs specs;
  for (const NDArray& input : inputs) {
    const ArrayState& state = StateOf(input);
    RequireOn(source, state);
    specs.push_back(state.spec);
  }
  Specs results = op.Infer(specs);
  if (in_place) [[unlikely]]
    CheckTargets(results, targets);

  std::shared_ptr<TapeNode> node;
  if (IsRecorded(inputs) && std::ranges::any_of(results, IsFloating, &TensorSpec::dtype))
      [[unlikely]] {
    node = StartNode(op.Clone(), inputs, label);
  }

  bool accepted = true;
  for (int i = 0; const TensorSpec& spec : specs) accepted &= op.AcceptsLayout(i++, spec);
  if ((!accepted || in_place) && CopyUnfit(op, inputs, targets, label)) [[unlikely]] {
    specs = SpecsOf(inputs);
    results = op.Infer(specs);  // A result may follow its operand's layout.
  }

  Arrays outputs;
  if (in_place) [[unlikely]] {
    outputs = Arrays(targets.begin(), targets.end());
  } else {
    if (const NDArray* donor = FindDonor(op, inputs, results.front())) {
      outputs.push_back(TakeOver(*donor, results.front(), label));
    }
    for (size_t i = outputs.size(); i < results.size(); ++i) {
      outputs.push_back(NewArray(device, results[i], label));
    }
  }
  std::shared_ptr<Buffer> workspace;
  if (const size_t bytes = op.WorkspaceBytes(specs, device.target); bytes > 0) [[unlikely]] {
    workspace = device.NewBuffer(bytes, AsWorkspace(label));
  }

  const Call call{.op = op,
                  .label = label,
                  .device = device,
                  .inputs = inputs,
                  .outputs = outputs,
                  .workspace = workspace,
                  .in_place = in_place,
                  .cost = op.Cost(specs, results)};
  if (Recomputation* recomputation = CurrentRecomputation()) [[unlikely]]
    recomputation->Note(call);
  if (context.tracer != nullptr) [[unlikely]] {
    CurrentRecorder().Record(call);
  } else {
    Dispatch(call);
  }
  for (const NDArray& target : targets) StateOf(target).buffer->NoteWrite();
  if (node) [[unlikely]]
    FinishNode(node, outputs);
  return outputs;
}

}  // namespace

Arrays Invoke(const Operator& op, Arrays inputs, const Name& name,
              const InvokeOptions& options) try {
  if (IsMixed(op, inputs, options)) [[unlikely]]
    return InvokeMixed(op, inputs, name, options);
  return CheckAndRun(op, inputs, name, options);
} catch (const std::bad_alloc&) {
  ThrowOutOfHeap();
}

}  // namespace tally::internal
