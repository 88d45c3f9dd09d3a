// A chain moves up into the producer that makes the last of its inputs, the product.

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "tally/graph/passes/fuse.h"
#include "tally/graph/passes/passes.h"
#include "tally/graph/plan/live_ranges.h"
#include "tally/ops/fused/fused_op.h"

namespace tally::internal {
namespace {

// The most bytes that were live at any node from a given one up to the latest.
class RecentPeaks {
 public:
  void Add(NodeId node, int64_t bytes) {
    while (!peaks_.empty() && peaks_.back().bytes <= bytes) peaks_.pop_back();
    peaks_.push_back({node, bytes});
  }
  int64_t Since(NodeId node) const {
    return std::ranges::lower_bound(peaks_, node, {}, &Peak::node)->bytes;
  }

 private:
  struct Peak {
    NodeId node;
    int64_t bytes;
  };

  std::vector<Peak> peaks_;  // Each is higher than all after it.
};

class EpilogueFuser {
 public:
  explicit EpilogueFuser(Ir ir)
      : ir_(std::move(ir)),
        uses_(CountUses(ir_)),
        live_bytes_(LiveBytes(ir_)),
        peak_bytes_(std::ranges::max(live_bytes_)),
        last_access_(ir_.storages.size(), kNoId),
        removed_(ir_.nodes.size()) {}

  Ir Fuse() && {
    for (NodeId id = 0; id < std::ssize(ir_.nodes); ++id) {
      const Node& node = ir_.nodes[id];
      if (node.is_view()) continue;
      const NodeId runs_at = TryToMoveUp(id).value_or(id);
      recent_.Add(id, live_bytes_[id]);
      for (const auto* values : {&node.inputs, &node.outputs}) {
        for (const ValueId value : *values) {
          NodeId& access = last_access_[ir_.values[value].storage];
          access = std::max(access, runs_at);
        }
      }
    }
    return WithoutNodes(std::move(ir_), removed_);
  }

 private:
  NodeId MadeAt(ValueId value) const { return ir_.values[ir_.BaseOf(value)].producer; }

  // That of a ChainOp, or a chain of one call. `inputs` are the node's, each once.
  Chain ChainOf(const Node& node, const Ids& inputs) const {
    if (const Chain* chain = ChainOp::ChainOf(*node.op)) return *chain;
    Chain chain(TypesOf(ir_, inputs));
    std::vector<int> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) {
      operands.push_back(static_cast<int>(std::ranges::find(inputs, input) - inputs.begin()));
    }
    chain.Append(*node.op, std::move(operands), ir_.values[node.outputs.front()].spec.dtype);
    return chain;
  }

  // Whether `node` can run on each element of `product` as soon as that is made. Only the order in
  // memory matters, so `product` may be a reshaped or transposed view of what the producer makes.
  bool CanFollow(const Node& node, ValueId product) const {
    const NodeId at = MadeAt(product);
    if (at == kNoId || !ir_.nodes[at].op->TakesEpilogue()) return false;
    const Value& made = ir_.values[ir_.BaseOf(product)];
    const Value& view = ir_.values[product];
    const TensorSpec& result = ir_.values[node.outputs.front()].spec;
    return Widened(made.spec.dtype) == DType::kFloat32 && made.spec.IsDense() &&
           view.offset == made.offset && view.spec.SameLayout(result) && result.IsDense() &&
           result.size() == made.spec.size() &&
           std::ranges::all_of(
               node.inputs, [&](ValueId input) { return input == product || MadeAt(input) < at; });
  }

  // Returns the producer that has taken the node in, if one has.
  std::optional<NodeId> TryToMoveUp(NodeId id) {
    const Node& node = ir_.nodes[id];
    if (node.inputs.empty() || (ChainOp::ChainOf(*node.op) == nullptr && !IsFusable(ir_, node))) {
      return std::nullopt;
    }
    const ValueId product = std::ranges::max(node.inputs, {}, [&](ValueId v) { return MadeAt(v); });
    if (!CanFollow(node, product)) return std::nullopt;
    const NodeId at = MadeAt(product);
    const Node& producer = ir_.nodes[at];
    const ValueId base = ir_.BaseOf(product);
    const Value& made = ir_.values[base];
    Value& result = ir_.values[node.outputs.front()];

    const bool over_product = result.replaces == base;
    const bool sole_use =
        made.replaces == kNoId &&
        uses_[base] == std::ranges::count(node.inputs, product) + (over_product ? 1 : 0);
    const bool vanishes = sole_use && result.spec.dtype == made.spec.dtype;
    // The chain would run in place, so storing the product for its name alone would be a waste.
    if (vanishes && IsNamedByUser(producer)) return std::nullopt;
    const bool is_new = result.replaces == kNoId || (over_product && vanishes);
    // A write in place must not overtake any other access, nor clobber an input with the product.
    const auto shares_result = [&](ValueId v) { return ir_.values[v].storage == result.storage; };
    if (!is_new &&
        (last_access_[result.storage] >= at || std::ranges::any_of(node.inputs, shares_result))) {
      return std::nullopt;
    }

    // The result now takes memory from the producer on. That must not raise the graph's peak.
    size_t added = is_new && !vanishes ? result.spec.bytes() : 0;
    for (int i = 0; i < std::ssize(producer.inputs); ++i) {
      // Only a new result that lies as the product does can take over an input as that could.
      if (producer.op->MayOverwrite(i) && !(is_new && result.spec == made.spec))
        added += made.spec.bytes();
    }
    if (added > 0) {
      const int64_t bytes = recent_.Since(at) + static_cast<int64_t>(added);
      if (bytes > peak_bytes_) return std::nullopt;
      recent_.Add(id, bytes);
    }
    if (is_new) result.replaces = kNoId;
    result.producer = at;
    removed_[id] = true;
    AddEpilogue(ir_.nodes[at], node, product, /*stores_product=*/!vanishes);
    return at;
  }

  void AddEpilogue(Node& producer, const Node& node, ValueId product, bool stores_product) const {
    Ids inputs;
    for (const ValueId input : node.inputs) {
      if (std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    }
    EpilogueOp::Parts parts{.producer = producer.op,
                            .producer_inputs = producer.inputs.size(),
                            .product = ir_.values[producer.outputs.front()].spec,
                            .stores_product = stores_product,
                            .chain = ChainOf(node, inputs),
                            .result = ir_.values[node.outputs.front()].spec};
    for (const ValueId input : inputs) {
      if (input == product) {
        parts.product_input = parts.chain_inputs.size();
      } else {
        producer.inputs.push_back(input);
      }
      parts.chain_inputs.push_back(ir_.values[input].spec);
    }
    if (!stores_product) producer.outputs.clear();
    producer.outputs.insert(producer.outputs.begin(), node.outputs.front());
    producer.cost += node.cost;
    producer.fused.insert(producer.fused.end(), node.fused.begin(), node.fused.end());
    producer.fused.push_back(node.label);
    producer.op = std::make_shared<EpilogueOp>(std::move(parts));
  }

  Ir ir_;
  std::vector<int> uses_;            // By value.
  std::vector<int64_t> live_bytes_;  // By node, before this pass.
  int64_t peak_bytes_;
  RecentPeaks recent_;
  std::vector<NodeId> last_access_;  // By storage, among the calls so far.
  std::vector<bool> removed_;        // By node.
};

}  // namespace

Ir FuseEpilogues(Ir ir) { return EpilogueFuser(std::move(ir)).Fuse(); }

}  // namespace tally::internal
