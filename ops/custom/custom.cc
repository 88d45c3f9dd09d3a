#include "tally/ops/custom.h"

#include <algorithm>

#include "tally/base/heap.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/mixed/mixed_op.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/custom/custom_op.h"
#include "tally/ops/random/random_op.h"

namespace tally {
namespace internal {
namespace {

Specs InferCustom(const CustomOperator& op, const std::vector<NDArray>& inputs,
                  const Label& label) {
  if (inputs.empty()) Reject("an operator needs an input, which chooses its device");
  std::vector<ArrayType> types;
  types.reserve(inputs.size());
  for (const NDArray& input : inputs) types.push_back({Widened(input.dtype()), input.shape()});
  CallUserCode(op, label, [&] { types = op.Infer(types); });
  Specs results;
  for (const auto& [dtype, shape] : types) {
    RequireKnownSizes(shape);
    results.push_back(TensorSpec::RowMajor(Widened(dtype), shape));
  }
  if (results.empty()) Reject("Infer returns no outputs");
  return results;
}

const NDArray& CheckedKey(const CustomOperator& op, const NDArray& key) {
  if (!op.options().uses_random) Reject("it is given a random key, but does not set uses_random");
  if (!key.defined() || SpecOf(key) != RandomKeyOp::Spec()) {
    Reject(key.defined() ? Message(key.dtype(), " ", key.shape()) : "an array that is not defined",
           " is no random key; pass the random_key of an operator that sets uses_random");
  }
  return key;
}

// A call that is refused must not advance the generator, so this checks what Invoke would.
NDArray DrawKeyFor(const CustomOp& op, std::span<const NDArray> inputs) {
  DeviceState& device = *StateOf(inputs.front()).device;
  for (const NDArray& input : inputs) {
    StateOf(input).buffer->RequireInReach();
    if (StateOf(input).device == &device) continue;
    Reject("the arrays are on ", device.name, " and ", input.device(),
           ", but must be on one device of one Runtime");
  }
  op.WorkspaceBytes(Widened(SpecsOf(inputs)), device.target);
  return Invoke(RandomKeyOp(), {}, {}, {.device = &device}).front();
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

size_t CustomOp::AskForWorkspace(InputSpecs inputs, bool on_gpu) const {
  constexpr size_t kMostBytes = size_t{1} << 59;  // Those of the largest array.
  std::vector<ArrayType> types;
  types.reserve(input_count_);
  for (const TensorSpec& spec : inputs.first(input_count_))
    types.push_back({spec.dtype, spec.shape});
  const size_t bytes = custom_->WorkspaceBytes(types, on_gpu);
  if (bytes > kMostBytes) Reject("WorkspaceBytes returns ", bytes, ", which is more than 2^59");
  return bytes;
}

size_t CustomOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  if (custom_->options().runs_on_gpu) return AskForWorkspace(inputs, true);
  Reject("it does not run on a GPU; give it RunOnGpu and runs_on_gpu, or move its inputs with To");
}

OpTraits CustomOp::traits() const {
  const CustomOperatorOptions& options = custom_->options();
  return {.has_side_effects = true,
          .fits_cuda_graph = options.fits_cuda_graph,
          .repeatable = options.repeatable || options.independent_rows};
}

Splits CustomOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  const auto has_the_rows = [&](const TensorSpec& spec) {
    return spec.shape.rank() > 0 && spec.shape[0] == inputs[0].shape[0];
  };
  // A slice would not know which of the key's words are its own.
  if (!custom_->options().independent_rows || has_key() ||
      !std::ranges::all_of(inputs, has_the_rows) || !std::ranges::all_of(outputs, has_the_rows)) {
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
  if (has_key()) saver.Input(input_count_);
  if (custom_->options().saves_outputs) {
    for (int i = 0; i < std::ssize(results_); ++i) saver.Output(i);
  }
}

void CustomOp::Gradient(Backprop& backprop) const {
  GradientArrays arrays;
  // Other code may still use what is shared. Copying it only when it is written costs nothing for
  // the usual Gradient, which writes nothing.
  std::vector<std::pair<NDArray, uint64_t>> shared;  // With their versions.
  const auto lend = [&](const NDArray& array, bool is_retained) {
    if (!is_retained && IsUnshared(array) && SpecOf(array).IsDense()) return array;
    shared.emplace_back(array, StateOf(array).buffer->version());
    NDArray alias = array.Detach();
    StateOf(alias).copy_on_write = true;
    return alias;
  };
  for (const SavedArray& saved : backprop.saved()) {
    NDArray array = lend(saved.array, backprop.retain_graph());
    if (!saved.is_output && saved.index == input_count_) {
      arrays.random_key = std::move(array);
    } else {
      (saved.is_output ? arrays.outputs : arrays.inputs).push_back(std::move(array));
    }
  }
  DeviceState* device = nullptr;
  for (int i = 0; i < std::ssize(results_); ++i) {
    const NDArray& given = backprop.OutputGradient(i);
    arrays.output_gradients.push_back(given.defined() ? lend(given, /*is_retained=*/false)
                                                      : NDArray());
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

std::vector<NDArray> ApplyCustom(const std::shared_ptr<const CustomOperator>& op,
                                 const std::vector<NDArray>& inputs, const NDArray* key,
                                 const Name& name) {
  return WithHeapErrors([&] {
    Label label = OpScope("", name).label();
    if (label.name.empty())
      label.name = SharedText(op->name());  // A profile outlives the operator.
    const OpScope scope(std::move(label), op->name());
    Specs results = InferCustom(*op, inputs, scope.label());
    const CustomOp adapted(op, static_cast<int>(inputs.size()), std::move(results));
    Arrays operands(inputs.begin(), inputs.end());
    if (key != nullptr) {
      operands.push_back(CheckedKey(*op, *key));
    } else if (op->options().uses_random) {
      operands.push_back(DrawKeyFor(adapted, inputs));
    }
    const Arrays outputs = Invoke(adapted, std::move(operands), name);
    return std::vector(outputs.begin(), outputs.end());
  });
}

}  // namespace internal

CustomOperator::CustomOperator(std::string name, CustomOperatorOptions options)
    : name_(std::move(name)), options_(options) {
  if (name_.empty()) internal::Reject("a CustomOperator needs a name");
}

std::vector<ArrayType> CustomOperator::Infer(const std::vector<ArrayType>& inputs) const {
  return {inputs.front()};
}

size_t CustomOperator::WorkspaceBytes(const std::vector<ArrayType>& /*inputs*/,
                                      bool /*on_gpu*/) const {
  return 0;
}

void CustomOperator::RunOnGpu(const KernelArrays& /*arrays*/, CUstream_st* /*stream*/) const {
  internal::Reject("it sets runs_on_gpu, but does not override RunOnGpu");
}

std::vector<NDArray> CustomOperator::Gradient(const GradientArrays& /*arrays*/) const {
  internal::Reject("Backward: ", name_, " has no gradient");
}

}  // namespace tally
