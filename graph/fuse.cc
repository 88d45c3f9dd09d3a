#include "tally/graph/fuse.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "tally/graph/fused_op.h"

namespace tally::internal {
namespace {

using Chain = std::span<const TracedCall>;

bool IsFusable(const TracedCall& call) {
  return call.op->formula().has_value() && call.outputs.front().spec.dtype == DType::kFloat32;
}

// What `chain` reads and does not make itself.
std::vector<ValueView> InputsOf(Chain chain) {
  std::vector<ValueView> inputs;
  for (size_t i = 0; i < chain.size(); ++i) {
    for (const ValueView& input : chain[i].inputs) {
      const bool made = std::ranges::any_of(chain.first(i), [&](const TracedCall& earlier) {
        return earlier.outputs.front() == input;
      });
      if (!made && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    }
  }
  return inputs;
}

// Whether `chain`, whose tail can be fused, can be as a whole. `mentions` counts each value's
// appearances in all calls.
bool CanFuse(Chain chain, std::span<const int> mentions, std::span<const Lifetime> lifetimes) {
  const TracedCall& added = chain.front();
  const TracedCall& last = chain.back();
  if (chain.size() > FusedOp::kMaxStages || !IsFusable(added)) return false;
  const ValueView& between = added.outputs.front();
  const ValueView& result = last.outputs.front();
  if (between.spec.shape != result.spec.shape || lifetimes[between.value] != Lifetime::kPass ||
      added.label.naming == Label::Naming::kByUser ||
      added.label.scope.view() != last.label.scope.view()) {
    return false;
  }
  int64_t reads = 0;
  for (const TracedCall& call : chain.subspan(1)) reads += std::ranges::count(call.inputs, between);
  if (mentions[between.value] != 1 + reads) return false;
  // A result that is written in place must not overtake the reading of another view.
  const std::vector<ValueView> inputs = InputsOf(chain);
  return inputs.size() <= FusedOp::kMaxInputs &&
         std::ranges::none_of(inputs, [&](const ValueView& input) {
           return input.value == result.value && input != result;
         });
}

TracedCall Join(Chain chain) {
  TracedCall joined{
      .label = chain.back().label, .inputs = InputsOf(chain), .outputs = chain.back().outputs};
  std::vector<ValueView> numbered = joined.inputs;
  numbered.resize(FusedOp::kMaxInputs, {.value = -1});
  std::vector<FusedOp::Stage> stages;
  for (const TracedCall& call : chain) {
    FusedOp::Stage& stage = stages.emplace_back(FusedOp::Stage{call.op});
    for (const ValueView& input : call.inputs) {
      stage.operands.push_back(
          static_cast<int>(std::ranges::find(numbered, input) - numbered.begin()));
    }
    numbered.push_back(call.outputs.front());
    joined.cost += call.cost;
  }
  joined.op = std::make_shared<FusedOp>(std::move(stages));
  return joined;
}

}  // namespace

std::vector<TracedCall> FuseElementwise(std::vector<TracedCall> calls,
                                        std::span<const Lifetime> lifetimes) {
  std::vector<int> mentions(lifetimes.size());
  for (const TracedCall& call : calls) {
    for (const ValueView& view : call.inputs) ++mentions[view.value];
    for (const ValueView& view : call.outputs) ++mentions[view.value];
  }
  // From the end, because a chain is known by the one result that leaves it.
  std::vector<TracedCall> fused;
  for (size_t end = calls.size(); end > 0;) {
    const Chain before = Chain(calls).first(end);
    size_t length = 1;
    while (length < end && IsFusable(before.back()) &&
           CanFuse(before.last(length + 1), mentions, lifetimes)) {
      ++length;
    }
    fused.push_back(length == 1 ? std::move(calls[end - 1]) : Join(before.last(length)));
    end -= length;
  }
  std::ranges::reverse(fused);
  return fused;
}

}  // namespace tally::internal
