// A cast between float32 and bfloat16 becomes a view: the float32 array is never made, and the
// calls that would have written or read it take the other one.

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "tally/graph/passes/fuse.h"
#include "tally/graph/passes/passes.h"
#include "tally/graph/plan/live_ranges.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/mixed/mixed_op.h"
#include "tally/ops/common/storage.h"

namespace tally::internal {
namespace {

class CastFuser {
 public:
  CastFuser(Ir ir, const Target& target)
      : ir_(std::move(ir)),
        target_(target),
        uses_(CountUses(ir_)),
        live_bytes_(LiveBytes(ir_)),
        peak_bytes_(std::ranges::max(live_bytes_)) {}

  Ir Fuse() && {
    for (const Node& node : ir_.nodes) {
      if (IsCast(node, DType::kFloat32, DType::kBFloat16)) {
        TryInProducer(node);
      } else if (IsCast(node, DType::kBFloat16, DType::kFloat32)) {
        TryInReaders(node);
      }
    }
    const std::vector<bool> none(ir_.nodes.size());
    return WithoutNodes(Link(std::move(ir_)), none);
  }

 private:
  // Only one into a new array that lies as the old one does, and that nothing changes later.
  bool IsCast(const Node& node, DType from, DType to) const {
    if (node.is_view() || node.op->name() != CopyOp::kName) return false;
    const Value& input = ir_.values[node.inputs.front()];
    const Value& output = ir_.values[node.outputs.front()];
    return input.spec.dtype == from && output.spec.dtype == to && output.replaces == kNoId &&
           output.replaced_by == kNoId && output.spec.SameLayout(input.spec);
  }

  void TryInProducer(const Node& cast) {
    const ValueId wide = ir_.BaseOf(cast.inputs.front());
    const ValueId narrow = cast.outputs.front();
    const Value& made = ir_.values[wide];
    if (made.producer == kNoId || made.replaces != kNoId || uses_[wide] != 1 ||
        made.spec.size() != ir_.values[narrow].spec.size() ||
        IsNamedByUser(ir_.nodes[made.producer]) || !TryToRetype({made.producer}, wide, cast)) {
      return;
    }
    ir_.values[wide].spec.dtype = DType::kBFloat16;
    ir_.values[wide].storage = ir_.values[narrow].storage;
    MakeViewOf(wide, 0, cast);
  }

  void TryInReaders(const Node& cast) {
    // The gradient of a named call has that name too, but is not the value that the user meant.
    if (IsNamedByUser(cast) && !IsBackward(cast.label)) return;
    const ValueId narrow = cast.inputs.front();
    const ValueId base = ir_.BaseOf(narrow);
    if (ir_.values[base].replaced_by != kNoId) return;
    std::vector<NodeId> readers;
    for (const ValueId id : WithViews(cast.outputs.front())) {
      if (ir_.values[id].escapes) return;
      std::ranges::copy_if(ir_.values[id].users, std::back_inserter(readers),
                           [&](NodeId user) { return !ir_.nodes[user].is_view(); });
    }
    if (readers.empty() || !TryToRetype(readers, cast.outputs.front(), cast)) return;
    MakeViewOf(base, ir_.values[narrow].offset, cast);
  }

  std::vector<ValueId> WithViews(ValueId base) const {
    std::vector<ValueId> values = {base};
    for (const NodeId user : ir_.values[base].users) {
      if (ir_.nodes[user].is_view()) values.push_back(ir_.nodes[user].outputs.front());
    }
    return values;
  }

  // Lets all of `calls` take bfloat16 in place of `wide`, or none. A call can then no longer write
  // over an input of the other type, so the graph's peak must have room for both.
  bool TryToRetype(const std::vector<NodeId>& calls, ValueId wide, const Node& cast) {
    const auto specs_of = [&](const Ids& values) {
      Specs specs;
      for (const ValueId id : values) {
        specs.push_back(ir_.values[id].spec);
        if (ir_.BaseOf(id) == wide) specs.back().dtype = DType::kBFloat16;
      }
      return specs;
    };
    const auto added = static_cast<int64_t>(ir_.values[wide].spec.bytes() / 2);
    const auto can_convert = [&](NodeId id) {
      const Node& call = ir_.nodes[id];
      const auto* op = dynamic_cast<const ConvertingOp*>(&call.op->Unwrapped());
      return op != nullptr && live_bytes_[id] + added <= peak_bytes_ &&
             op->TakesBFloat16(specs_of(call.inputs), specs_of(call.outputs), target_);
    };
    if (!std::ranges::all_of(calls, can_convert)) return false;
    for (const NodeId id : calls) {
      Node& call = ir_.nodes[id];
      call.op = std::make_shared<MixedOp>(call.op->Unwrapped(), specs_of(call.inputs),
                                          specs_of(call.outputs), target_);
      live_bytes_[id] += added;
    }
    ir_.nodes[calls.front()].fused.push_back(cast.label);
    return true;
  }

  // Moves the result of `cast`, with its views, into the bfloat16 value `base`, at `offset`.
  void MakeViewOf(ValueId base, size_t offset, const Node& cast) {
    for (const ValueId id : WithViews(cast.outputs.front())) {
      Value& value = ir_.values[id];
      value.storage = ir_.values[base].storage;
      value.offset = offset + value.offset / SizeOf(value.spec.dtype) * sizeof(BFloat16);
      value.spec.dtype = DType::kBFloat16;
      ir_.nodes[value.producer] = {.inputs = {base}, .outputs = {id}};
    }
  }

  Ir ir_;
  const Target& target_;
  std::vector<int> uses_;            // By value.
  std::vector<int64_t> live_bytes_;  // By node. It errs on the high side.
  int64_t peak_bytes_;
};

}  // namespace

Ir FuseCasts(Ir ir, const Target& target) {
  const auto is_narrow = [](const Value& value) { return value.spec.dtype == DType::kBFloat16; };
  if (std::ranges::none_of(ir.values, is_narrow)) return ir;
  return CastFuser(std::move(ir), target).Fuse();
}

}  // namespace tally::internal
