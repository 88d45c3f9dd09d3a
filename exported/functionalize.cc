// A change in place becomes a call that makes a new value. If it changed a view, the base becomes
// a copy with the new elements put in, and the base's other views are taken again when they are
// next used. Most of that is dead code, which Simplify drops.

#include <algorithm>
#include <utility>

#include "tally/base/message.h"
#include "tally/exported/aten/call.h"

namespace tally::internal::exported {
namespace {

constexpr int kMostViewsOfViews = 256;

// "add" for "add_" and "__and__" for "__iand__". Empty for an operator that is not in place.
std::string PureForm(const std::string& op) {
  if (op.starts_with("__i")) return "__" + op.substr(3);
  return op.ends_with('_') && !op.ends_with("__") ? op.substr(0, op.size() - 1) : "";
}

// The argument `out`, if that is a value.
const ValueId* OutOf(const Node& node) {
  const Argument* out = node.Find("out");
  if (out == nullptr || out->atoms.size() != 1) return nullptr;
  return std::get_if<ValueId>(out->atoms.data());
}

// Of an operator that Tally lacks. A custom one without results is there for its effect.
bool MayChangeOperands(const Node& node) {
  const bool is_custom =
      node.op.starts_with("torch.ops.") && !node.op.starts_with("torch.ops.profiler.");
  return !PureForm(node.op).empty() || OutOf(node) != nullptr ||
         (is_custom && node.outputs.empty());
}

class Functionalizer {
 public:
  explicit Functionalizer(Model& model) : model_(model), old_(std::exchange(model.nodes, {})) {
    for (size_t i = 0; i < model.values.size(); ++i) states_.push_back({{i}, {i}, {i}});
    for (const StoredTensor& tensor : model.tensors) states_[tensor.value.index].detached = true;
  }

  void Run() {
    for (const Node& node : old_) Rewrite(node);
    for (ValueId& output : model_.outputs) output = Current(output);
    for (StoredTensor& tensor : model_.tensors) {
      const ValueId last = Current(tensor.updated.value_or(tensor.value));
      if (last == tensor.value) continue;
      if (tensor.kind == StoredTensor::Kind::kParameter) {
        Reject("the model changes its parameter ", tensor.key, " in place; make that a buffer");
      }
      tensor.updated = last;
    }
  }

 private:
  // Of each value in the file.
  struct State {
    ValueId same;  // The tensor that a change in place returned again, or else itself.
    ValueId base;
    ValueId current;
    size_t version = 0;          // Of a base, its changes. Of a view, those that `current` shows.
    const Node* view = nullptr;  // What made it from another, unless it is a base.
    int depth = 0;
    bool detached = false;  // Whether it was made without a way for gradients to what it came from.
    std::optional<size_t> unknown_maker = std::nullopt;  // Its place among the nodes.
  };

  State& StateOfValue(ValueId id) { return states_[states_[id.index].same.index]; }

  bool MakesViews(const Node& node, const AtenOp& op) const {
    using enum AtenOp::Kind;
    if (node.Self() == nullptr || node.outputs.empty()) return false;
    const ValueInfo& from = model_.info(*node.Self());
    const ValueInfo& to = model_.info(node.outputs.front());
    if (op.kind == kReshape) return from.contiguous || !to.contiguous;
    if (op.kind != kIdentity) return op.kind == kView || op.kind == kLikeOther;
    const Argument* copy = node.Find("copy");
    const bool copies = op.name == "clone" || op.name.ends_with("copy") ||
                        (copy != nullptr && copy->atoms == std::vector<Atom>{1.0});
    return !copies && from.stored_type == to.stored_type && from.contiguous == to.contiguous;
  }

  void Emit(Node node) {
    if (model_.nodes.size() == kMostNodes) Reject("the model has over ", kMostNodes, " calls");
    model_.nodes.push_back(std::move(node));
  }

  Node WithCurrentOperands(Node node) {
    if (const std::string pure = PureForm(node.op); AtenTable::Find(pure) != nullptr)
      node.op = pure;
    ForEachOperand(node, [&](const Argument& /*argument*/, ValueId& id) { id = Current(id); });
    return node;
  }

  ValueId Current(ValueId id) {
    const State& state = StateOfValue(id);
    const size_t version = StateOfValue(state.base).version;
    if (state.version == version) return state.current;
    RequireShallow(state);
    Node again = WithCurrentOperands(*state.view);
    for (ValueId& output : again.outputs) {
      State& sibling = StateOfValue(output);
      sibling.current = output = model_.AddValue(model_.info(output));
      sibling.version = version;
    }
    Emit(std::move(again));
    return state.current;
  }

  static void RequireShallow(const State& state) {
    if (state.depth <= kMostViewsOfViews) return;
    Reject("the model changes a tensor in place that has views ", state.depth, " deep");
  }

  // Where each element of a view is in its base.
  ValueId PositionsOf(ValueId id, const Node& change) {
    id = states_[id.index].same;
    const State& state = StateOfValue(id);
    const auto positions_like = [&](ValueId value) {
      return model_.AddValue({DType::kInt64, model_.info(value).shape});
    };
    if (state.view == nullptr) {
      Node node{std::string(kPositions),
                {{"self", {state.current}}},
                {positions_like(id)},
                change.module,
                change.line};
      const ValueId result = node.outputs.front();
      Emit(std::move(node));
      return result;
    }
    RequireShallow(state);
    const ValueId before =
        PositionsOf(std::get<ValueId>(state.view->arguments[0].atoms[0]), change);
    Node node = WithCurrentOperands(*state.view);
    node.arguments[0].atoms = {before};
    const auto place = std::ranges::find(node.outputs, id) - node.outputs.begin();
    for (ValueId& output : node.outputs) output = positions_like(output);
    const ValueId result = node.outputs[place];
    Emit(std::move(node));
    return result;
  }

  void Rewrite(const Node& node) {
    Node pure = WithCurrentOperands(node);
    const ValueId* target = pure.op != node.op ? node.Self() : OutOf(node);
    std::erase_if(pure.arguments, [](const Argument& argument) { return argument.name == "out"; });
    const AtenOp* op = AtenTable::Find(pure.op);
    const bool makes_views = op != nullptr && MakesViews(node, *op);
    pure.hides_change = op == nullptr && MayChangeOperands(node);
    // Tally leaves a copy out, but one under no_grad ends the history.
    if (op != nullptr && op->kind == AtenOp::Kind::kIdentity && !makes_views && node.no_grad &&
        node.Self() != nullptr) {
      pure.op = "detach";
      pure.arguments.resize(1);
    }
    Emit(std::move(pure));
    for (const ValueId output : node.outputs) {
      State& state = states_[output.index];
      if (makes_views) {
        const State& operand = StateOfValue(*node.Self());
        state = {output, operand.base, output, operand.version, &node, operand.depth + 1};
        state.detached = operand.detached || op->name == "detach";
      } else {
        state.detached = node.no_grad;
        if (op == nullptr) state.unknown_maker = model_.nodes.size() - 1;
      }
    }
    if (!makes_views && target != nullptr && node.outputs.size() == 1) {
      NoteChange(states_[target->index].same, node);
    }
  }

  // Makes `base` the result of an operator of Functionalize's own.
  void Replace(State& base, Node node) {
    base.current = model_.AddValue(model_.info(base.current));
    node.outputs = {base.current};
    Emit(std::move(node));
  }

  void NoteChange(ValueId target, const Node& change) {
    const ValueId result = change.outputs.front();
    State& state = StateOfValue(target);
    State& base = StateOfValue(state.base);
    const ValueId before = base.current;
    // What made the base may have made a view of something else.
    if (base.unknown_maker) model_.nodes[*base.unknown_maker].hides_change = true;
    if (&base != &state) {
      const ValueId positions = PositionsOf(target, change);
      Replace(base, {std::string(kPutAt),
                     {{"self", {before}}, {"positions", {positions}}, {"values", {result}}},
                     {},
                     change.module,
                     change.line,
                     change.no_grad});
    }
    state.current = result;
    state.version = ++base.version;
    // PyTorch's gradients pass a change that it has not recorded as if there had been none.
    if ((change.no_grad || state.detached) && !base.detached &&
        model_.info(before).dtype == DType::kFloat32) {
      Replace(base, {std::string(kWithValues),
                     {{"self", {before}}, {"values", {base.current}}},
                     {},
                     change.module,
                     change.line});
      if (&base != &state && !state.detached) --state.version;
    }
    states_[result.index].same = target;
  }

  Model& model_;
  const std::vector<Node> old_;
  std::vector<State> states_;
};

}  // namespace

void Functionalize(Model& model) { Functionalizer(model).Run(); }

}  // namespace tally::internal::exported
