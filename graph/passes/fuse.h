// Fusion is a table of rules. Each rewrites the calls of a pass without changing a bit of its
// results, and knows neither shapes nor backends.
#pragma once

#include <span>
#include <vector>

#include "tally/graph/plan/plan.h"

namespace tally::internal {

// Applies every rule, in order.
std::vector<TracedCall> Fuse(std::vector<TracedCall> calls, std::span<const Lifetime> lifetimes);

// What rules ask about the values of the calls that they are given.
class ValueUses {
 public:
  ValueUses(std::span<const TracedCall> calls, std::span<const Lifetime> lifetimes);

  size_t size() const { return lifetimes_.size(); }

  // Whether `readers` alone use the result of `maker`.
  bool IsSpentBy(const TracedCall& maker, std::span<const TracedCall> readers) const;

  // Whether, besides, the user has not named it, so that it need not be stored.
  bool CanVanish(const TracedCall& maker, std::span<const TracedCall> readers) const;

 private:
  std::span<const Lifetime> lifetimes_;
  std::vector<int> mentions_;  // By value.
};

// Whether it applies a formula to float32 arrays.
bool IsFusable(const TracedCall& call);

// One call of a ChainOp for `links`, which are fusable. It has the label of the last.
TracedCall JoinIntoChain(std::span<const TracedCall> links);

// The rules.

// Joins fusable calls that follow each other, where the values between them can vanish.
std::vector<TracedCall> JoinChains(std::vector<TracedCall> calls, const ValueUses& uses);

// Moves a chain, or one fusable call, into the Producer that makes the last of its inputs, past any
// calls in between. The joined call has the producer's label.
std::vector<TracedCall> FinishInProducers(std::vector<TracedCall> calls, const ValueUses& uses);

}  // namespace tally::internal
