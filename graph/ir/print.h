#pragma once

#include <map>
#include <string>
#include <vector>

#include "tally/graph/ir/ir.h"

namespace tally::internal {

// What a plan adds to the text of a graph.
struct Annotations {
  std::vector<std::string> places;         // By storage, or empty.
  std::map<NodeId, std::string> headings;  // Each is a line before its node.
};

// A line for each input and node, in the form that docs/capture.md describes.
std::string Print(const Ir& ir, const Annotations& annotations = {});

}  // namespace tally::internal
