#include "tally/graph/ir/compare.h"

#include <algorithm>
#include <string>
#include <vector>

#include "tally/base/message.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {
namespace {

std::string PlaceOf(const Node& node) {
  return Message(node.label.Describe(node.op->name()), " at ", node.label.Source());
}

std::string Describe(const Ir& ir, ValueId id) {
  const Value& value = ir.values[id];
  return Message(ir.StorageOf(id).label.Path(), " ", value.spec.dtype, " ", value.spec.shape,
                 value.offset == 0 ? "" : Message(" from byte ", value.offset));
}

std::vector<const Node*> CallsOf(const Ir& ir) {
  std::vector<const Node*> calls;
  for (const Node& node : ir.nodes) {
    if (!node.is_view()) calls.push_back(&node);
  }
  return calls;
}

void CompareAttributes(const Node& before, const Node& now) {
  const Attributes old_ones = before.op->attributes();
  const Attributes new_ones = now.op->attributes();
  const auto [was, is] = std::ranges::mismatch(old_ones, new_ones);
  if (was == old_ones.end() && is == new_ones.end()) return;
  if (was == old_ones.end() || is == new_ones.end() || was->name != is->name) {
    RejectChange(Message(PlaceOf(now), " had ", old_ones, ", and now has ", new_ones));
  }
  const auto value_of = [](const Attribute& one) {
    return Message(one).substr(one.name.size() + 1);
  };
  RejectChange(Message(PlaceOf(now), " had ", value_of(*was), ", and now has ", value_of(*is),
                       " as its ", is->name));
}

void CompareValues(const Ir& before, std::span<const ValueId> old_ids, const Ir& now,
                   std::span<const ValueId> new_ids, const std::string& user) {
  if (old_ids.size() != new_ids.size()) {
    RejectChange(Message(user, " had ", old_ids.size(), " arrays, and now has ", new_ids.size()));
  }
  for (size_t i = 0; i < new_ids.size(); ++i) {
    const Value& was = before.values[old_ids[i]];
    const Value& is = now.values[new_ids[i]];
    if (was.storage == is.storage && was.offset == is.offset && was.spec == is.spec) continue;
    const std::string old_text = Describe(before, old_ids[i]);
    const std::string new_text = Describe(now, new_ids[i]);
    RejectChange(Message(user, " had ", old_text, ", and now has ",
                         old_text == new_text ? "another " : "", new_text));
  }
}

// Each trace of FromVector makes a new constant, so other memory with the same bytes is no change.
bool SameMemory(const NDArray& before, const NDArray& now) {
  if (!before.defined() || !now.defined()) return before.defined() == now.defined();
  return StateOf(before).buffer == StateOf(now).buffer ||
         StateOf(now).device->runtime.options.dry_run ||
         before.ToVector<uint8_t>() == now.ToVector<uint8_t>();
}

}  // namespace

void RejectChange(const std::string& change) {
  Reject("the captured function has changed since it was traced: ", change,
         ". A replay repeats the trace, so pass what changes as an array, or give each form a ",
         "Bucket");
}

void RequireSame(const BoundIr& before, const BoundIr& now) {
  const std::vector<const Node*> old_calls = CallsOf(before.ir);
  const std::vector<const Node*> new_calls = CallsOf(now.ir);
  for (size_t i = 0; i < std::max(old_calls.size(), new_calls.size()); ++i) {
    if (i == old_calls.size()) RejectChange(PlaceOf(*new_calls[i]) + " is new");
    if (i == new_calls.size()) RejectChange(PlaceOf(*old_calls[i]) + " is gone");
    const Node& was = *old_calls[i];
    const Node& is = *new_calls[i];
    if (was.op->name() != is.op->name() || was.label.Path() != is.label.Path()) {
      RejectChange(Message(PlaceOf(is), " stands where ", PlaceOf(was), " was"));
    }
    CompareAttributes(was, is);
    CompareValues(before.ir, was.inputs, now.ir, is.inputs, PlaceOf(is));
    CompareValues(before.ir, was.outputs, now.ir, is.outputs, PlaceOf(is));
  }
  CompareValues(before.ir, before.ir.results, now.ir, now.ir.results, "its result");

  const auto inputs = std::span(now.ir.inputs).last(now.outside.size());
  for (size_t i = 0; i < std::min(inputs.size(), before.outside.size()); ++i) {
    if (SameMemory(before.outside[i], now.outside[i])) continue;
    const Ids& users = now.ir.values[inputs[i]].users;
    const bool used = !users.empty() && !now.ir.nodes[users.front()].is_view();
    RejectChange(Message(used ? PlaceOf(now.ir.nodes[users.front()]) : "it",
                         " now has another array, with other values, for ",
                         Describe(now.ir, inputs[i])));
  }
}

}  // namespace tally::internal
