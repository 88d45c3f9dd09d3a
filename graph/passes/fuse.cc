#include "tally/graph/passes/fuse.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tally::internal {

std::vector<TracedCall> Fuse(std::vector<TracedCall> calls, std::span<const Lifetime> lifetimes) {
  constexpr std::array kRules = {
      JoinChains,         // multiply, add        ->  multiply+add
      FinishInProducers,  // dense, ..., add+relu ->  dense+add+relu, ...
  };
  for (const auto rule : kRules) {
    const ValueUses uses(calls, lifetimes);
    calls = rule(std::move(calls), uses);
  }
  return calls;
}

ValueUses::ValueUses(std::span<const TracedCall> calls, std::span<const Lifetime> lifetimes)
    : lifetimes_(lifetimes), mentions_(lifetimes.size()) {
  for (const TracedCall& call : calls) {
    for (const ValueView& view : call.inputs) ++mentions_[view.value];
    for (const ValueView& view : call.outputs) ++mentions_[view.value];
  }
}

bool ValueUses::IsSpentBy(const TracedCall& maker, std::span<const TracedCall> readers) const {
  const int value = maker.outputs.front().value;
  int64_t reads = 0;
  for (const TracedCall& call : readers) {
    reads += std::ranges::count(call.inputs, value, &ValueView::value);
  }
  return mentions_[value] == 1 + reads && lifetimes_[value] == Lifetime::kPass;
}

bool ValueUses::CanVanish(const TracedCall& maker, std::span<const TracedCall> readers) const {
  return IsSpentBy(maker, readers) && maker.label.naming != Label::Naming::kByUser;
}

}  // namespace tally::internal
