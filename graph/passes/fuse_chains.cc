#include <algorithm>
#include <iterator>
#include <utility>

#include "tally/graph/passes/fuse.h"
#include "tally/ops/fused/fused_op.h"

namespace tally::internal {
namespace {

using Links = std::span<const TracedCall>;

// What `chain` reads and does not make itself.
std::vector<ValueView> InputsOf(Links chain) {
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

// Whether `chain`, whose tail can be fused, can be as a whole.
bool CanJoin(Links chain, const ValueUses& uses) {
  const TracedCall& added = chain.front();
  if (chain.size() > Chain::kMaxStages || !IsFusable(added)) return false;
  const ValueView& between = added.outputs.front();
  const ValueView& result = chain.back().outputs.front();
  if (between.spec.shape != result.spec.shape || !uses.CanVanish(added, chain.subspan(1))) {
    return false;
  }
  // Another view of `between` needs its memory, and a result that is written in place must not
  // overtake the reading of another view.
  const std::vector<ValueView> inputs = InputsOf(chain);
  return inputs.size() <= Chain::kMaxInputs &&
         std::ranges::none_of(inputs, [&](const ValueView& input) {
           return input.value == between.value || (input.value == result.value && input != result);
         });
}

}  // namespace

bool IsFusable(const TracedCall& call) {
  return call.op->formula().has_value() && call.outputs.front().spec.dtype == DType::kFloat32;
}

TracedCall JoinIntoChain(Links links) {
  TracedCall joined{
      .label = links.back().label, .inputs = InputsOf(links), .outputs = links.back().outputs};
  std::vector<ValueView> numbered = joined.inputs;
  numbered.resize(Chain::kMaxInputs, {.value = -1});
  Chain chain;
  for (const TracedCall& call : links) {
    std::vector<int> operands;
    operands.reserve(call.inputs.size());
    for (const ValueView& input : call.inputs) {
      operands.push_back(static_cast<int>(std::ranges::find(numbered, input) - numbered.begin()));
    }
    chain.Append(call.op->formula().value(), std::move(operands));
    numbered.push_back(call.outputs.front());
    joined.cost += call.cost;
    if (&call != &links.back()) joined.fused.push_back(call.label);
  }
  joined.op = std::make_shared<ChainOp>(std::move(chain));
  return joined;
}

// From the end, because a chain is known by the one result that leaves it.
std::vector<TracedCall> JoinChains(std::vector<TracedCall> calls, const ValueUses& uses) {
  std::vector<TracedCall> fused;
  for (size_t end = calls.size(); end > 0;) {
    const Links before = Links(calls).first(end);
    size_t length = 1;
    while (length < end && IsFusable(before.back()) && CanJoin(before.last(length + 1), uses)) {
      ++length;
    }
    fused.push_back(length == 1 ? std::move(calls[end - 1]) : JoinIntoChain(before.last(length)));
    end -= length;
  }
  std::ranges::reverse(fused);
  return fused;
}

}  // namespace tally::internal
