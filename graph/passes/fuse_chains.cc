// A chain is known by its root, the one node whose result leaves it. It grows from there along the
// edges to producers, and runs where the root did.

#include <algorithm>
#include <iterator>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>

#include "tally/graph/passes/fuse.h"
#include "tally/graph/passes/passes.h"
#include "tally/graph/plan/live_ranges.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/fused/fused_op.h"

namespace tally::internal {
namespace {

class ChainFuser {
 public:
  explicit ChainFuser(Ir ir)
      : ir_(std::move(ir)),
        uses_(CountUses(ir_)),
        live_bytes_(LiveBytes(ir_)),
        last_use_(LastUses(ir_)),
        removed_(ir_.nodes.size()),
        calls_before_(1) {
    for (const Node& node : ir_.nodes) {
      const bool is_free =
          node.is_view() || (IsConstant(node.outputs.front()) && ResultOf(node).spec.size() == 1);
      calls_before_.push_back(calls_before_.back() + (is_free ? 0 : 1));
    }
  }

  Ir Fuse() && {
    for (auto root = static_cast<NodeId>(ir_.nodes.size()); root-- > 0;) {
      if (removed_[root] || !IsFusable(ir_, ir_.nodes[root])) continue;
      // A member may pay for itself only with its own producers, so all are tried together first.
      Members members = Grow(root, /*mind_memory=*/false);
      if (!AddsNoMemory(members)) members = Grow(root, /*mind_memory=*/true);
      const auto is_constant = [&](ValueId input) { return IsConstant(input); };
      if (members.size() > 1 || std::ranges::any_of(ir_.nodes[root].inputs, is_constant)) {
        Replace(members);
      }
    }
    return WithoutNodes(std::move(ir_), removed_);
  }

 private:
  using Members = std::vector<NodeId>;  // In order, so the root is the last.

  const Value& ResultOf(const Node& node) const { return ir_.values[node.outputs.front()]; }

  // Whether it is a fill or a view of one. Any number of chains may then make it for themselves.
  bool IsConstant(ValueId value) const {
    const Value& base = ir_.values[ir_.BaseOf(value)];
    if (base.producer == kNoId || base.replaces != kNoId) return false;
    const Node& node = ir_.nodes[base.producer];
    return node.op->name() == FillOp::kName && IsFusable(ir_, node);
  }

  // What the members read and do not make themselves.
  Ids InputsOf(const Members& members) const {
    Ids inputs;
    for (const NodeId member : members) {
      for (const ValueId input : ir_.nodes[member].inputs) {
        if (IsConstant(input) || std::ranges::binary_search(members, ir_.values[input].producer)) {
          continue;
        }
        if (std::ranges::count(inputs, input) == 0) inputs.push_back(input);
      }
    }
    return inputs;
  }

  Chain ChainOf(const Members& members) const {
    const Ids inputs = InputsOf(members);
    std::unordered_map<ValueId, int> numbers;
    for (int i = 0; i < std::ssize(inputs); ++i) numbers[inputs[i]] = i;
    Chain chain(TypesOf(ir_, inputs));
    for (const NodeId member : members) {
      const Node& node = ir_.nodes[member];
      std::vector<int> operands;
      for (const ValueId input : node.inputs) {
        if (!numbers.contains(input)) {
          const Node& fill = ir_.nodes[ir_.values[ir_.BaseOf(input)].producer];
          numbers[input] = chain.Append(*fill.op, {}, ResultOf(fill).spec.dtype);
        }
        operands.push_back(numbers[input]);
      }
      numbers[node.outputs.front()] =
          chain.Append(*node.op, std::move(operands), ResultOf(node).spec.dtype);
    }
    return chain;
  }

  // Whether the result of `node` can vanish, and its inputs still be read at the root.
  bool CanJoin(const Node& node, const Members& members) const {
    if (!IsFusable(ir_, node) || IsNamedByUser(node) || node.inputs.empty()) return false;
    int64_t reads = 0;
    for (const NodeId member : members) {
      reads += std::ranges::count(ir_.nodes[member].inputs, node.outputs.front());
    }
    const Value& result = ResultOf(node);
    const auto is_intact = [&](ValueId id) {
      const ValueId next = ir_.values[ir_.BaseOf(id)].replaced_by;
      if (next == kNoId || IsConstant(id)) return true;
      // The root itself may overwrite it, if each element is read just before it is written.
      const Value& input = ir_.values[id];
      const Value& written = ir_.values[next];
      return written.producer > members.back() ||
             (written.producer == members.back() && written.offset == input.offset &&
              written.spec.SameLayout(input.spec));
    };
    return reads == uses_[node.outputs.front()] && result.replaces == kNoId &&
           Chain::Holds(result.spec.dtype) && std::ranges::all_of(node.inputs, is_intact);
  }

  // Takes the latest candidate first, so that all of its readers have been settled.
  Members Grow(NodeId root, bool mind_memory) const {
    Members members = {root};
    std::set<NodeId> candidates;
    const auto add_producers = [&](NodeId member) {
      for (const ValueId input : ir_.nodes[member].inputs) {
        if (ir_.values[input].producer != kNoId) candidates.insert(ir_.values[input].producer);
      }
    };
    for (add_producers(root); !candidates.empty() && std::ssize(members) < Chain::kMaxStages;) {
      const NodeId candidate = candidates.extract(std::prev(candidates.end())).value();
      if (!CanJoin(ir_.nodes[candidate], members)) continue;
      members.insert(members.begin(), candidate);
      if (ChainOf(members).fits() && (!mind_memory || AddsNoMemory(members))) {
        add_producers(candidate);
      } else {
        members.erase(members.begin());
      }
    }
    return members;
  }

  // Of the storages of `values` that the graph frees before node `end`.
  int64_t BytesFreedBefore(NodeId end, std::span<const ValueId> values) const {
    std::set<StorageId> counted;
    size_t bytes = 0;
    for (const ValueId value : values) {
      const StorageId storage = ir_.values[value].storage;
      if (IsFreedBefore(end, storage) && counted.insert(storage).second) {
        bytes += ir_.storages[storage].bytes;
      }
    }
    return static_cast<int64_t>(bytes);
  }

  bool IsFreedBefore(NodeId end, StorageId storage) const {
    return last_use_[storage] < end && ir_.storages[storage].kind != Storage::Kind::kBorrowed;
  }

  // The node that does the work of the members, as yet without a cost or their labels.
  Node NodeOf(const Members& members) const {
    const Node& root = ir_.nodes[members.back()];
    return {.op = std::make_shared<ChainOp>(ChainOf(members), ResultOf(root).spec),
            .label = root.label,
            .inputs = InputsOf(members),
            .outputs = root.outputs};
  }

  // What `node` needs in the place of `root`, besides all that is needed after it too.
  int64_t BytesToRun(const Node& node, NodeId root) const {
    const Value& result = ResultOf(node);
    const auto gives_memory = [&](ValueId input) {
      const StorageId storage = ir_.values[input].storage;
      return IsFreedBefore(root + 1, storage) && CanTakeOver(ir_, node, storage);
    };
    const bool reuses = result.replaces == kNoId && std::ranges::any_of(node.inputs, gives_memory);
    return BytesFreedBefore(root + 1, node.inputs) -
           (reuses ? static_cast<int64_t>(result.spec.bytes()) : 0);
  }

  // A chain holds its inputs until the root, in place of the values between its members.
  bool AddsNoMemory(const Members& members) const {
    if (members.size() == 1) return true;
    const NodeId root = members.back();
    int64_t most = live_bytes_[root];
    for (auto next = members.begin() + 1; next != members.end(); ++next) {
      const Members before(members.begin(), next);
      most = std::max(most, live_bytes_[before.back()]);
      if (calls_before_[*next] == calls_before_[before.back() + 1]) continue;
      // Other calls run here, and must find no less memory free.
      int64_t spared = 0;
      for (const NodeId member : before) {
        const Value& result = ResultOf(ir_.nodes[member]);
        if (result.users.back() >= *next) spared += static_cast<int64_t>(result.spec.bytes());
      }
      if (BytesFreedBefore(*next, InputsOf(before)) > spared) return false;
    }
    const int64_t added = BytesToRun(NodeOf(members), root) - BytesToRun(ir_.nodes[root], root);
    return live_bytes_[root] + added <= most;
  }

  void Replace(const Members& members) {
    const NodeId root = members.back();
    Node fused = NodeOf(members);
    const auto absorb = [&](NodeId node) {
      removed_[node] = true;
      fused.fused.push_back(ir_.nodes[node].label);
    };
    for (const NodeId member : members) {
      const Node& node = ir_.nodes[member];
      for (const ValueId input : node.inputs) {
        const ValueId base = ir_.BaseOf(input);
        if (!IsConstant(input) || --uses_[base] > 0) continue;
        // The bounds of a named Clip have its name, but are not the value that the user meant.
        const Node& fill = ir_.nodes[ir_.values[base].producer];
        if (!IsNamedByUser(fill) || fill.label.Path() == node.label.Path()) {
          absorb(ir_.values[base].producer);
        }
      }
      fused.cost += node.cost;
      if (member != root) absorb(member);
    }
    for (const ValueId input : fused.inputs) {
      NodeId& last = last_use_[ir_.values[input].storage];
      last = std::max(last, root);
    }
    ir_.nodes[root] = std::move(fused);
  }

  Ir ir_;
  std::vector<int> uses_;            // By value.
  std::vector<int64_t> live_bytes_;  // By node, before any fusion.
  std::vector<NodeId> last_use_;     // By storage.
  std::vector<bool> removed_;        // By node.
  std::vector<int> calls_before_;    // By node. Views and scalar constants do not count.
};

}  // namespace

Ir FuseChains(Ir ir) { return ChainFuser(std::move(ir)).Fuse(); }

}  // namespace tally::internal
