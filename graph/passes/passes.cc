#include "tally/graph/passes/passes.h"

#include <array>
#include <utility>

namespace tally::internal {

Ir Optimize(Ir ir) {
  constexpr std::array kPasses = {MergeEqualViews, RemoveDeadCode, FuseChains, FuseEpilogues};
  for (const auto pass : kPasses) ir = pass(std::move(ir));
  return ir;
}

}  // namespace tally::internal
