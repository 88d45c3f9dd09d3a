#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "tally/graph/passes/passes.h"

namespace tally::internal {

Ir MergeEqualViews(Ir ir) {
  using Key = std::tuple<ValueId, size_t, DType, std::vector<int64_t>, Strides>;
  std::map<Key, ValueId> first;
  for (Node& node : ir.nodes) {
    for (ValueId& input : node.inputs) {
      const ValueId base = ir.BaseOf(input);
      if (base == input) continue;
      const Value& view = ir.values[input];
      Key key = {base, view.offset, view.spec.dtype, ListOf(view.spec.shape), view.spec.strides};
      input = first.try_emplace(std::move(key), input).first->second;
    }
  }
  return Link(std::move(ir));
}

}  // namespace tally::internal
