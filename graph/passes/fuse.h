// What the fusion passes share.
#pragma once

#include <vector>

#include "tally/graph/ir/ir.h"

namespace tally::internal {

std::vector<DType> TypesOf(const Ir& ir, const Ids& values);

// Whether a chain can do the work of `node`.
bool IsFusable(const Ir& ir, const Node& node);

// For each value that is no view, how many inputs of calls read it, through views too. Escaping and
// being replaced count as one more each. A value can vanish if one fused node takes all of these.
std::vector<int> CountUses(const Ir& ir);

// Links `ir` without the nodes that are `removed` and the views that only they read. A view moves
// up if a node before it now reads it.
Ir WithoutNodes(Ir ir, const std::vector<bool>& removed);

}  // namespace tally::internal
