#include "tally/graph/ir/ir.h"

#include <iterator>

namespace tally::internal {

Ir Link(Ir ir) {
  for (Value& value : ir.values) {
    value = {value.storage, value.offset, value.spec, value.replaces};
  }
  for (NodeId node = 0; node < std::ssize(ir.nodes); ++node) {
    const auto use = [&](ValueId value) {
      std::vector<NodeId>& users = ir.values[value].users;
      if (users.empty() || users.back() != node) users.push_back(node);
    };
    for (const ValueId input : ir.nodes[node].inputs) use(input);
    for (const ValueId output : ir.nodes[node].outputs) {
      ir.values[output].producer = node;
      const ValueId replaced = ir.values[output].replaces;
      if (replaced == kNoId) continue;
      use(replaced);
      ir.values[replaced].replaced_by = output;
    }
  }
  for (const ValueId value : ir.results) ir.values[value].escapes = true;
  for (const ValueId value : ir.saved) ir.values[value].escapes = true;
  return ir;
}

}  // namespace tally::internal
