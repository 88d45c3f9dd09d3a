#include "tally/ops/custom.h"

#include <algorithm>

#include "tally/base/heap.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/custom/custom_op.h"

namespace tally {
namespace internal {
namespace {

const TensorView& KernelArray(std::span<const TensorView> arrays, std::string_view what,
                              int index) {
  if (index < 0 || index >= std::ssize(arrays)) {
    Reject("the kernel asks for ", what, " ", index, ", but there are ", arrays.size());
  }
  return arrays[index];
}

void* KernelData(std::span<const TensorView> arrays, std::string_view what, int index,
                 DType dtype) {
  const TensorView& array = KernelArray(arrays, what, index);
  if (array.dtype != dtype) {
    Reject("the kernel takes ", what, " ", index, " for ", dtype, ", but it is ", array.dtype);
  }
  return array.data;
}

// Whether writing to `array` changes each of its elements once, and nothing else.
bool IsPrivate(const NDArray& array) {
  const auto& state = SharedStateOf(array);
  return state.use_count() == 1 && state->buffer.use_count() == 1 && state->spec.IsDense();
}

Specs InferCustom(const CustomOperator& op, const std::vector<NDArray>& inputs,
                  const Label& label) {
  if (inputs.empty()) Reject("an operator needs an input, which chooses its device");
  std::vector<ArrayType> types;
  types.reserve(inputs.size());
  for (const NDArray& input : inputs) types.push_back({input.dtype(), input.shape()});
  CallUserCode(op, label, [&] { types = op.Infer(types); });
  Specs results;
  for (const auto& [dtype, shape] : types) {
    RequireKnownSizes(shape);
    results.push_back(TensorSpec::RowMajor(dtype, shape));
  }
  if (results.empty()) Reject("Infer returns no outputs");
  return results;
}

}  // namespace

void CallUserCode(const CustomOperator& op, const Label& label, absl::FunctionRef<void()> code) {
  try {
    const Override no_place(context.op, nullptr);  // Else Reject would add the place as well.
    code();
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(Message(label.Describe(op.name()), ": ", error.what()));
  }
}

size_t CustomOp::GpuWorkspaceBytes(InputSpecs /*inputs*/, const Target& /*target*/) const {
  if (custom_->options().runs_on_gpu) return 0;
  Reject("it does not run on a GPU; give it RunOnGpu and runs_on_gpu, or move its inputs with To");
}

OpTraits CustomOp::traits() const {
  const CustomOperatorOptions& options = custom_->options();
  return {.has_side_effects = true, .repeatable = options.repeatable || options.independent_rows};
}

Splits CustomOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  const auto has_the_rows = [&](const TensorSpec& spec) {
    return spec.shape.rank() > 0 && spec.shape[0] == inputs[0].shape[0];
  };
  if (!custom_->options().independent_rows || !std::ranges::all_of(inputs, has_the_rows) ||
      !std::ranges::all_of(outputs, has_the_rows)) {
    return {};
  }
  return SplitsOfRows(inputs, outputs, inputs.size(), 1);
}

std::shared_ptr<const Operator> CustomOp::ForPart(const CallPart& part) const {
  Specs results;
  for (const TensorSpec& result : results_) results.push_back(part.Of(result, 0));
  return std::make_shared<CustomOp>(custom_, input_count_, std::move(results));
}

void CustomOp::Save(Saver& saver) const {
  if (custom_->options().saves_inputs) {
    for (int i = 0; i < input_count_; ++i) saver.Input(i);
  }
  if (custom_->options().saves_outputs) {
    for (int i = 0; i < std::ssize(results_); ++i) saver.Output(i);
  }
}

void CustomOp::Gradient(Backprop& backprop) const {
  GradientArrays arrays;
  // Other code may still use what is shared. Copying it only when it is written costs nothing for
  // the usual Gradient, which writes nothing.
  std::vector<std::pair<NDArray, uint64_t>> shared;  // With their versions.
  const auto lend = [&](const NDArray& array) {
    if (IsPrivate(array)) return array;
    shared.emplace_back(array, StateOf(array).buffer->version());
    NDArray alias = array.Detach();
    StateOf(alias).copy_on_write = true;
    return alias;
  };
  for (const SavedArray& saved : backprop.saved()) {
    (saved.is_output ? arrays.outputs : arrays.inputs).push_back(lend(saved.array));
  }
  DeviceState* device = nullptr;
  for (int i = 0; i < std::ssize(results_); ++i) {
    const NDArray& given = backprop.OutputGradient(i);
    arrays.output_gradients.push_back(given.defined() ? lend(given) : NDArray());
    if (given.defined()) device = StateOf(given).device;
  }
  for (size_t i = 0; i < results_.size(); ++i) {
    NDArray& gradient = arrays.output_gradients[i];
    if (!gradient.defined() && IsFloating(results_[i].dtype))
      gradient = Filled(*device, results_[i], 0, {});
  }
  const std::vector<NDArray> gradients = custom_->Gradient(arrays);
  for (const auto& [array, version] : shared) {
    if (StateOf(array).buffer->version() == version) continue;
    Reject(name(), ": Gradient has changed a view of ", array.name(),
           " in place, which other code may still use; Clone it first");
  }
  if (std::ssize(gradients) != input_count_) {
    Reject(name(), ": Gradient returns ", gradients.size(), " arrays for ", input_count_,
           " inputs");
  }
  for (int i = 0; i < input_count_; ++i) {
    if (!backprop.Wants(i)) continue;
    const auto spec = TensorSpec::RowMajor(backprop.InputType(i), backprop.InputShape(i));
    backprop.Set(i, gradients[i].defined() ? gradients[i] : Filled(*device, spec, 0, {}));
  }
}

void CustomOp::Launch([[maybe_unused]] const CudaCall& call) const {
  if constexpr (kWithCuda) Run(call);
}

std::vector<NDArray> ApplyCustom(std::shared_ptr<const CustomOperator> op,
                                 const std::vector<NDArray>& inputs, const Name& name) {
  return WithHeapErrors([&] {
    Label label = OpScope("", name).label();
    if (label.name.empty())
      label.name = SharedText(op->name());  // A profile outlives the operator.
    const OpScope scope(std::move(label), op->name());
    Specs results = InferCustom(*op, inputs, scope.label());
    const CustomOp adapted(std::move(op), static_cast<int>(inputs.size()), std::move(results));
    const Arrays outputs = Invoke(adapted, Arrays(inputs.begin(), inputs.end()), name);
    return std::vector(outputs.begin(), outputs.end());
  });
}

}  // namespace internal

const Shape& KernelArrays::input_shape(int index) const {
  return internal::KernelArray(args_.inputs, "input", index).shape;
}

const Shape& KernelArrays::output_shape(int index) const {
  return internal::KernelArray(args_.outputs, "output", index).shape;
}

const void* KernelArrays::InputData(int index, DType dtype) const {
  return internal::KernelData(args_.inputs, "input", index, dtype);
}

void* KernelArrays::OutputData(int index, DType dtype) const {
  return internal::KernelData(args_.outputs, "output", index, dtype);
}

CustomOperator::CustomOperator(std::string name, CustomOperatorOptions options)
    : name_(std::move(name)), options_(options) {
  if (name_.empty()) internal::Reject("a CustomOperator needs a name");
}

std::vector<ArrayType> CustomOperator::Infer(const std::vector<ArrayType>& inputs) const {
  return {inputs.front()};
}

void CustomOperator::RunOnGpu(const KernelArrays& /*arrays*/, CUstream_st* /*stream*/) const {
  internal::Reject("it sets runs_on_gpu, but does not override RunOnGpu");
}

std::vector<NDArray> CustomOperator::Gradient(const GradientArrays& /*arrays*/) const {
  internal::Reject("Backward: ", name_, " has no gradient");
}

}  // namespace tally
