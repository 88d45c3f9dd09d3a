#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "tally/exported/aten/call.h"

namespace tally::internal::exported {
namespace {

// A call with these operands and no others; a number; or anything, which is then kept in a slot.
struct Pattern {
  std::string_view op;
  std::vector<Pattern> operands;
  std::optional<double> number;
  size_t slot = 0;
};

Pattern Literal(double number) { return {.number = number}; }
Pattern Slot(size_t slot) { return {.slot = slot}; }
Pattern operator+(Pattern a, Pattern b) { return {"add", {std::move(a), std::move(b)}}; }
Pattern operator*(Pattern a, Pattern b) { return {"mul", {std::move(a), std::move(b)}}; }

class Simplifier {
 public:
  explicit Simplifier(Model& model)
      : model_(model), makers_(model.values.size()), uses_(model.values.size()) {
    for (size_t i = 0; i < model.values.size(); ++i) same_.push_back({i});
    for (const ValueId output : model.outputs) ++uses_[output.index];
    for (const Node& node : model.nodes) {
      ForEachOperand(node, [&](const Argument& /*argument*/, ValueId id) { ++uses_[id.index]; });
    }
  }

  void Run() {
    for (Node& node : model_.nodes) {
      ForEachOperand(node,
                     [&](const Argument& /*argument*/, ValueId& id) { id = same_[id.index]; });
      for (const ValueId output : node.outputs) makers_[output.index] = &node;
      if (node.outputs.size() != 1 || node.Self() == nullptr) continue;
      if (ChangesNothing(node)) same_[node.outputs[0].index] = *node.Self();
      FuseGelu(node);
      FuseRmsNorm(node);
      ShareKeys(node);
      FuseBernoulli(node);
    }
    for (ValueId& output : model_.outputs) output = same_[output.index];
    for (StoredTensor& tensor : model_.tensors) {
      if (tensor.updated) tensor.updated = same_[tensor.updated->index];
    }
    DropDeadCode();
  }

 private:
  using Slots = std::array<std::optional<Atom>, 3>;

  static double NumberOf(const Node& node, std::string_view name, double fallback) {
    const Argument* argument = node.Find(name);
    if (argument == nullptr) return fallback;
    const double* number =
        argument->atoms.size() == 1 ? std::get_if<double>(argument->atoms.data()) : nullptr;
    return number != nullptr ? *number : NAN;
  }

  bool ChangesNothing(const Node& node) const {
    if (node.op == "dropout") return NumberOf(node, "train", 1) == 0 || NumberOf(node, "p", 1) == 0;
    if (node.op == "slice" && !node.no_grad) {
      return NumberOf(node, "start", 0) == 0 && NumberOf(node, "end", INFINITY) > 0x1p62 &&
             NumberOf(node, "step", 1) == 1;
    }
    const AtenOp* op = AtenTable::Find(node.op);
    return op != nullptr && op->kind == AtenOp::Kind::kIdentity &&
           model_.info(*node.Self()).dtype == model_.info(node.outputs[0]).dtype;
  }

  const Node* MakerOf(const Atom& atom, std::string_view op) const {
    const auto* id = std::get_if<ValueId>(&atom);
    const Node* maker = id == nullptr ? nullptr : makers_[id->index];
    return maker != nullptr && maker->op == op && !maker->no_grad ? maker : nullptr;
  }

  bool Matches(const Atom& atom, const Pattern& pattern, Slots& slots) const {
    if (pattern.number) {
      const double* number = std::get_if<double>(&atom);
      return number != nullptr && std::abs(*number - *pattern.number) < 1e-7;  // As float32 tells.
    }
    if (pattern.op.empty()) {
      std::optional<Atom>& slot = slots[pattern.slot];
      if (!slot) slot = atom;
      return slot == atom;
    }
    const Node* maker = MakerOf(atom, pattern.op);
    if (maker == nullptr || maker->arguments.size() != pattern.operands.size()) return false;
    const auto in_order = [&](size_t swap) {
      Slots tried = slots;
      for (size_t i = 0; i < pattern.operands.size(); ++i) {
        const std::vector<Atom>& atoms = maker->arguments[i ^ swap].atoms;
        if (atoms.size() != 1 || !Matches(atoms[0], pattern.operands[i], tried)) return false;
      }
      slots = std::move(tried);
      return true;
    };
    return in_order(0) || ((pattern.op == "add" || pattern.op == "mul") && in_order(1));
  }

  // Null unless it is a floating tensor.
  const Shape* ShapeOf(const std::optional<Atom>& atom) const {
    const auto* id = atom ? std::get_if<ValueId>(&*atom) : nullptr;
    if (id == nullptr || model_.info(*id).dtype != DType::kFloat32) return nullptr;
    const std::optional<Shape>& shape = model_.info(*id).shape;
    return shape ? &*shape : nullptr;
  }

  // GPT-2 and BLOOM spell it out, which would keep four arrays more.
  void FuseGelu(Node& node) const {
    if (node.op != "mul") return;
    static const std::array<Pattern, 2> kForms = [] {
      const Pattern x = Slot(0);
      const Pattern scale = Literal(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
      const Pattern cubic = Literal(0.044715);
      const auto gelu = [&](const Pattern& inner) {
        return x * Literal(0.5) * (Literal(1) + Pattern{"tanh", {inner}});
      };
      return std::array{gelu(scale * (x + cubic * Pattern{"pow", {x, Literal(3)}})),
                        gelu(scale * x * (Literal(1) + cubic * x * x))};
    }();
    for (const Pattern& form : kForms) {
      Slots slots;
      if (!Matches(node.outputs[0], form, slots) || ShapeOf(slots[0]) == nullptr) continue;
      node.op = "gelu";
      node.arguments = {{"self", {slots[0].value_or(Atom())}}, {"approximate", {"tanh"}}};
      return;
    }
  }

  void FuseRmsNorm(Node& node) const {
    if (node.op != "mul") return;
    static const Pattern kForm = [] {
      const Pattern mean{"mean", {{"pow", {Slot(0), Literal(2)}}, Literal(-1), Literal(1)}};
      return Slot(0) * Pattern{"rsqrt", {mean + Slot(1)}} * Slot(2);
    }();
    Slots slots;
    if (!Matches(node.outputs[0], kForm, slots)) return;
    const Shape* x = ShapeOf(slots[0]);
    const Shape* weight = ShapeOf(slots[2]);
    const Atom epsilon = slots[1].value_or(Atom());
    if (x == nullptr || weight == nullptr || x->rank() == 0 || *weight != Shape{(*x)[-1]} ||
        !std::holds_alternative<double>(epsilon)) {
      return;
    }
    node.op = "rms_norm";
    node.arguments = {{"input", {slots[0].value_or(Atom())}},
                      {"weight", {slots[2].value_or(Atom())}},
                      {"eps", {epsilon}}};
  }

  // The transformers library spells stochastic depth as floor(rand + p), which knows no mode.
  void FuseBernoulli(Node& node) const {
    const Node* sum = node.op == "floor" ? MakerOf(*node.Self(), "add") : nullptr;
    if (sum == nullptr || sum->Self() == nullptr || sum->arguments.size() != 2) return;
    const Node* noise = MakerOf(*sum->Self(), "rand");
    const double chance = NumberOf(*sum, "other", 0);
    const bool is_chance = chance > 0 && chance < 1;
    if (noise == nullptr || !is_chance || uses_[sum->Self()->index] != 1 ||
        uses_[node.Self()->index] != 1) {
      return;
    }
    node.op = "bernoulli";
    node.arguments = noise->arguments;
    node.arguments.push_back({"p", {chance}});
  }

  // What `repeated` is made from, if that is by repeating each head.
  std::optional<Atom> BeforeRepeats(const Argument& repeated) const {
    if (repeated.atoms.size() != 1) return std::nullopt;
    const Node* join = MakerOf(repeated.atoms[0], "reshape");
    const Node* expand =
        join != nullptr && join->Self() != nullptr ? MakerOf(*join->Self(), "expand") : nullptr;
    const Node* add = expand != nullptr && expand->Self() != nullptr
                          ? MakerOf(*expand->Self(), "unsqueeze")
                          : nullptr;
    if (add == nullptr || add->Self() == nullptr || NumberOf(*add, "dim", 0) != 2)
      return std::nullopt;
    const Shape* from = ShapeOf(*add->Self());
    const Shape* wide = ShapeOf(*join->Self());
    const Shape* to = ShapeOf(repeated.atoms[0]);
    if (from == nullptr || wide == nullptr || to == nullptr || from->rank() != 4 ||
        wide->rank() != 5 ||
        *wide != Shape{(*from)[0], (*from)[1], (*wide)[2], (*from)[2], (*from)[3]} ||
        *to != Shape{(*from)[0], (*from)[1] * (*wide)[2], (*from)[2], (*from)[3]}) {
      return std::nullopt;
    }
    return *add->Self();
  }

  // Attention takes grouped keys as they are.
  void ShareKeys(Node& node) const {
    if (node.op != "scaled_dot_product_attention" || node.arguments.size() < 3) return;
    const std::optional<Atom> keys = BeforeRepeats(node.arguments[1]);
    const std::optional<Atom> values = BeforeRepeats(node.arguments[2]);
    if (!keys || !values || (*ShapeOf(keys))[1] != (*ShapeOf(values))[1]) return;
    node.arguments[1].atoms = {*keys};
    node.arguments[2].atoms = {*values};
  }

  // That takes assertions too, which have no results.
  void DropDeadCode() {
    std::vector<bool> used(model_.values.size());
    for (const ValueId output : model_.outputs) used[output.index] = true;
    for (const StoredTensor& tensor : model_.tensors) {
      if (tensor.updated) used[tensor.updated->index] = true;
    }
    std::vector<Node> live;
    for (; !model_.nodes.empty(); model_.nodes.pop_back()) {
      Node& node = model_.nodes.back();
      if (!node.hides_change &&
          std::ranges::none_of(node.outputs, [&](ValueId id) -> bool { return used[id.index]; }))
        continue;
      ForEachOperand(node,
                     [&](const Argument& /*argument*/, ValueId id) { used[id.index] = true; });
      live.push_back(std::move(node));
    }
    model_.nodes.assign(std::make_move_iterator(live.rbegin()),
                        std::make_move_iterator(live.rend()));
  }

  Model& model_;
  std::vector<const Node*> makers_;
  std::vector<size_t> uses_;
  std::vector<ValueId> same_;
};

}  // namespace

void Simplify(Model& model) { Simplifier(model).Run(); }

}  // namespace tally::internal::exported
