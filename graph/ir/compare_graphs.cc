// The checking mode: says how a function's second trace differs from its first.

#include <algorithm>
#include <string>

#include "tally/base/message.h"
#include "tally/graph/run/graph.h"

namespace tally::internal {
namespace {

[[noreturn]] void RejectChange(const std::string& change) {
  Reject("the captured function has changed since it was traced: ", change,
         ". A replay repeats the trace, so pass what changes as an array, or give each form a ",
         "Bucket");
}

std::string Place(const TracedCall& call) {
  return Message(call.label.Describe(call.op->name()), " at ", call.label.Source());
}

std::string Describe(const Graph& graph, const ValueView& view) {
  return Message(graph.values[view.value].label.Path(), " ", view.spec.dtype, " ", view.spec.shape,
                 view.offset == 0 ? "" : Message(" from byte ", view.offset));
}

// Each trace of FromVector makes a new constant, so other memory with the same bytes is no change.
bool SameMemory(const NDArray& before, const NDArray& now) {
  if (!before.defined() || !now.defined()) return before.defined() == now.defined();
  return StateOf(before).buffer == StateOf(now).buffer ||
         StateOf(now).device->runtime.options.dry_run ||
         before.ToVector<uint8_t>() == now.ToVector<uint8_t>();
}

void CompareViews(const Graph& cached, const ValueView& before, const Graph& fresh,
                  const ValueView& now, const std::string& user) {
  if (before != now) {
    RejectChange(Message(user, " had ", Describe(cached, before), ", and now has ",
                         Describe(cached, before) == Describe(fresh, now) ? "another " : "",
                         Describe(fresh, now)));
  }
  if (!SameMemory(cached.values[before.value].external, fresh.values[now.value].external)) {
    RejectChange(
        Message(user, " now has another array, with other values, for ", Describe(cached, before)));
  }
}

void CompareCalls(const Graph& cached, const TracedCall& before, const Graph& fresh,
                  const TracedCall& now) {
  if (before.op->name() != now.op->name() || before.label.Path() != now.label.Path() ||
      before.inputs.size() != now.inputs.size() || before.outputs.size() != now.outputs.size()) {
    RejectChange(Message(Place(now), " stands where ", Place(before), " was"));
  }
  if (before.op->attributes() != now.op->attributes()) {
    RejectChange(Message(Place(now), " had ", before.op->attributes(), ", and now has ",
                         now.op->attributes()));
  }
  for (size_t i = 0; i < now.inputs.size(); ++i) {
    CompareViews(cached, before.inputs[i], fresh, now.inputs[i], Place(now));
  }
  for (size_t i = 0; i < now.outputs.size(); ++i) {
    CompareViews(cached, before.outputs[i], fresh, now.outputs[i], Place(now));
  }
}

void ComparePasses(const Graph& cached, const Graph& fresh, const Graph::Pass Graph::* pass) {
  const auto calls_of = [&](const Graph& graph) {
    const auto& program = (graph.*pass).program;
    return program ? std::span(program->calls()) : std::span<const TracedCall>();
  };
  const std::span before = calls_of(cached);
  const std::span now = calls_of(fresh);
  for (size_t i = 0; i < std::max(before.size(), now.size()); ++i) {
    if (i == before.size()) RejectChange(Place(now[i]) + " is new");
    if (i == now.size()) RejectChange(Place(before[i]) + " is gone");
    CompareCalls(cached, before[i], fresh, now[i]);
  }
}

}  // namespace

void RequireSameGraph(const Graph& cached, const Graph& fresh) {
  ComparePasses(cached, fresh, &Graph::forward);
  if (cached.outputs.size() != fresh.outputs.size()) {
    RejectChange(Message("it returned ", cached.outputs.size(), " arrays, and now returns ",
                         fresh.outputs.size()));
  }
  for (size_t i = 0; i < fresh.outputs.size(); ++i) {
    CompareViews(cached, cached.outputs[i].view, fresh, fresh.outputs[i].view,
                 Message("result ", i));
  }
  ComparePasses(cached, fresh, &Graph::backward);
}

}  // namespace tally::internal
