#include "tally/exported/interpreter.h"

#include <algorithm>
#include <map>
#include <string>

#include "tally/base/op_scope.h"
#include "tally/imperative/record.h"
#include "tally/ops/cast.h"
#include "tally/profiler/scope.h"

namespace tally::internal::exported {
namespace {

bool ReadsOnlyShape(const Node& node, const AtenOp& op, const Argument& argument) {
  if (op.kind == AtenOp::Kind::kLikeSelf)
    return &argument == node.arguments.data() && argument.name == "self";
  return argument.name == "other" &&
         (op.kind == AtenOp::Kind::kLikeOther || op.kind == AtenOp::Kind::kIdentity);
}

// Whether a call on float32 gives the same result if this argument stays bfloat16. The first
// argument of a layer or a product decides its type, and elementwise calls widen their operands.
bool MayStayBFloat16(const AtenOp& op, const Argument& argument) {
  if (op.kind != AtenOp::Kind::kPlain && op.kind != AtenOp::Kind::kRandom) return true;
  const std::string_view name = argument.name;
  return name == "weight" || name == "bias" || name == "mat2" || name == "other";
}

// BatchNorm changes these itself, and only while it trains.
bool IsBatchNorms(const StoredTensor& tensor) {
  return tensor.key.ends_with("running_mean") || tensor.key.ends_with("running_var") ||
         tensor.key.ends_with("num_batches_tracked");
}

// These act on calls of a block, and nothing calls a submodule.
void RequirePlainSubmodules(const ModuleTree& tree) {
  for (const auto& [path, block] : tree.blocks) {
    const BlockState& state = BlockTree::StateOfBlock(*block);
    if (!state.recomputes && !state.graphs) continue;
    Reject(state.recomputes ? "Recompute" : "Hybridize", " was called on ", path,
           ", but works only on a whole exported model; Capture with fit recomputes its parts");
  }
}

std::string RangeText(const nn::ExportedInput::Axis& axis) {
  if (axis.symbol.empty())
    return Message(axis.example, "; export it with that axis in dynamic_shapes");
  return Message(axis.most ? Message("from ", axis.least, " to ", *axis.most)
                           : Message("at least ", axis.least),
                 "; export it with a wider Dim");
}

}  // namespace

Interpreter::Interpreter(BlockState& root, Model model)
    : model_(std::move(model)), tree_(root, model_) {
  for (const Node& node : model_.nodes) {
    steps_.push_back({node, *AtenTable::Find(node.op), tree_.BlockAt(node.module)});
  }
  FindConstants();
  FindLastUses();
}

void Interpreter::FindConstants() {
  std::vector<bool> constant(model_.values.size());
  kept_.resize(model_.values.size());
  for (const StoredTensor& tensor : model_.tensors) {
    constant[tensor.value.index] = tensor.kind == StoredTensor::Kind::kConstant && !tensor.updated;
  }
  for (Step& step : steps_) {
    step.constant = step.op.kind != AtenOp::Kind::kRandom;
    ForEachOperand(step.node, [&](const Argument& argument, ValueId id) {
      step.constant &= constant[id.index] || ReadsOnlyShape(step.node, step.op, argument);
    });
    for (const ValueId output : step.node.outputs) constant[output.index] = step.constant;
    if (step.constant) continue;
    ForEachOperand(step.node, [&](const Argument& /*argument*/, ValueId id) {
      kept_[id.index] = constant[id.index];
    });
  }
  for (const ValueId output : model_.outputs) kept_[output.index] = constant[output.index];
  for (const StoredTensor& tensor : model_.tensors) {
    if (tensor.updated) kept_[tensor.updated->index] = constant[tensor.updated->index];
  }
}

void Interpreter::FindLastUses() {
  std::vector<bool> needed(model_.values.size());
  for (const ValueId output : model_.outputs) needed[output.index] = true;
  for (const StoredTensor& tensor : model_.tensors) {
    if (tensor.updated) needed[tensor.updated->index] = true;
  }
  for (size_t i = steps_.size(); i-- > 0;) {
    Step& step = steps_[i];
    for (const ValueId output : step.node.outputs) {
      if (!needed[output.index]) step.unused_results.push_back(output);
    }
    ForEachOperand(step.node, [&](const Argument& /*argument*/, ValueId id) {
      if (!needed[id.index]) step.last_uses.push_back(id);
    });
    for (const ValueId id : step.last_uses) needed[id.index] = true;
  }
}

void Interpreter::CheckInputs(std::span<const NDArray> inputs) const {
  const std::string_view path = tree_.root.path.view();
  if (inputs.size() != model_.inputs.size()) {
    std::string names;
    for (const nn::ExportedInput& input : model_.inputs)
      names += (names.empty() ? "" : ", ") + input.name;
    Reject(path, " takes ", model_.inputs.size(), " arrays (", names, "), but was given ",
           inputs.size());
  }
  std::map<std::string_view, int64_t> symbols;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, dtype, axes] = model_.inputs[i];
    const Shape& shape = inputs[i].shape();
    if (Widened(inputs[i].dtype()) != dtype)
      Reject(path, ": ", name, " is ", inputs[i].dtype(), ", but must be ", dtype,
             "; Cast it first");
    if (shape.rank() != std::ssize(axes))
      Reject(path, ": ", name, " is ", shape, ", but must have ", axes.size(), " axes");
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const nn::ExportedInput::Axis& allowed = axes[axis];
      const int64_t size = shape[axis];
      if (size < allowed.least || size > allowed.most.value_or(size)) {
        Reject(path, ": ", name, " is ", shape, ", but its axis ", axis, " must be ",
               RangeText(allowed));
      }
      if (allowed.symbol.empty()) continue;
      if (const int64_t first = symbols.emplace(allowed.symbol, size).first->second;
          first != size) {
        Reject(path, ": ", name, " is ", shape, ", but its axis ", axis, " must be ", first,
               ", as an earlier axis with its Dim is");
      }
    }
  }
}

void Interpreter::RunStep(const Step& step, std::span<Datum> data, const Device& device) const {
  const ScopeGuard module(step.block.path);
  const Override line(context.source_line,
                      step.node.line.line() != 0 ? &step.node.line : context.source_line);
  // A graph takes a constant as it does any array from outside.
  const Override tracer(context.tracer, step.constant ? nullptr : context.tracer);
  // It also serves later calls outside an Autocast.
  const Override autocast(context.autocast,
                          context.autocast && !step.constant && !step.node.no_autocast);
  const OpScope scope(step.op.name, context.block.site,
                      step.constant ? Role::kState : Role::kActivation);
  if (!context.autocast) {
    ForEachOperand(step.node, [&](const Argument& argument, ValueId id) {
      auto* x = std::get_if<NDArray>(&data[id.index]);
      if (x == nullptr || x->dtype() != DType::kBFloat16) return;
      if (!MayStayBFloat16(step.op, argument)) *x = Cast(*x, DType::kFloat32);
    });
  }
  const bool keeps_statistics =
      step.op.name.find("batch_norm") != std::string_view::npos && step.block.frozen.Get();
  const ModeGuard mode(
      {context.recording && !step.node.no_grad, context.training && !keeps_statistics});
  AtenCall(model_, step.node, data, step.last_uses, device).Run(step.op);
}

void Interpreter::StoreUpdates(std::span<const Datum> data) const {
  const bool training = context.training;
  const PauseRecording pause;
  for (size_t i = 0; i < model_.tensors.size(); ++i) {
    const StoredTensor& tensor = model_.tensors[i];
    if (!tensor.updated) continue;
    // The count follows the mode, as its BatchNorm does.
    if (tensor.key.ends_with("num_batches_tracked") && (!training || tree_.owners[i]->frozen.Get()))
      continue;
    const auto& update = std::get<NDArray>(data[tensor.updated->index]);
    NDArray buffer = tree_.parameters[i].value();
    if (&StateOf(update) != &StateOf(buffer)) buffer.CopyFrom(update);
  }
}

std::vector<NDArray> Interpreter::Run(std::span<const NDArray> inputs) {
  CheckInputs(inputs);
  RequirePlainSubmodules(tree_);
  if (!tree_.root.device) Reject(tree_.root.kind, " was called before Initialize");
  const Device device = *tree_.root.device;
  std::vector<Datum> data(model_.values.size());
  Constants fresh{.device = device};
  for (size_t i = 0; i < inputs.size(); ++i) {
    data[model_.input_values[i].index] = inputs[i];
    fresh.shapes.push_back(inputs[i].shape());
  }
  for (size_t i = 0; i < model_.tensors.size(); ++i) {
    const StoredTensor& tensor = model_.tensors[i];
    const NDArray value = tree_.parameters[i].value();
    // The backward pass and other buffers may still need what an update overwrites.
    data[tensor.value.index] = tensor.updated && !IsBatchNorms(tensor) ? value.Clone() : value;
  }
  std::shared_ptr<const Constants> known;
  {
    const std::scoped_lock lock(mutex_);
    if (constants_ && (constants_->device != device || constants_->shapes != fresh.shapes)) {
      constants_ = nullptr;
    }
    known = constants_;
  }
  for (const auto& [id, datum] : (known ? *known : fresh).data) data[id.index] = datum;

  for (const Step& step : steps_) {
    if (!step.constant || !known) RunStep(step, data, device);
    for (const ValueId output : step.node.outputs) {
      if (!known && kept_[output.index]) fresh.data.emplace_back(output, data[output.index]);
    }
    for (const ValueId id : step.last_uses) data[id.index] = {};
    for (const ValueId id : step.unused_results) data[id.index] = {};
  }
  if (!known) {
    const std::scoped_lock lock(mutex_);
    constants_ = std::make_shared<const Constants>(std::move(fresh));
  }

  std::vector<NDArray> outputs;
  for (const ValueId id : model_.outputs) {
    // The caller may change a result, which must then not be a constant, a weight or an input.
    const auto& output = std::get<NDArray>(data[id.index]);
    const std::shared_ptr<Buffer>& buffer = StateOf(output).buffer;
    const Role role = buffer->label().role;
    const bool shared =
        role == Role::kState || role == Role::kParameter ||
        std::ranges::any_of(inputs, [&](const NDArray& x) { return StateOf(x).buffer == buffer; });
    outputs.push_back(shared ? As(output.Clone(), Widened(output.dtype())) : output);
  }
  StoreUpdates(data);
  return outputs;
}

}  // namespace tally::internal::exported
