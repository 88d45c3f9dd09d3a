#include "tally/graph/leaks/holdings.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "tally/base/message.h"
#include "tally/graph/run/graph.h"

namespace tally::internal {
namespace {

using Holders = absl::flat_hash_map<const void*, SharedText>;

size_t HostBytes(const Graph& graph) {
  size_t bytes = sizeof graph + graph.values.size() * sizeof(Value);
  for (const Graph::Pass* pass : {&graph.forward, &graph.backward}) {
    if (!pass->program) continue;
    for (const TracedCall& call : pass->program->calls()) {
      bytes += sizeof call + (call.inputs.size() + call.outputs.size()) * sizeof(ValueView);
    }
  }
  return bytes;
}

void Hold(const NDArray& array, const SharedText& holder, Holders& holders) {
  holders.try_emplace(&StateOf(array), holder);
  holders.try_emplace(StateOf(array).buffer.get(), holder);
}

// Everything that the history of `root` keeps, and that has no holder yet.
void HoldHistory(const ArrayState& root, Holders& holders) {
  const Label& label = root.link.node->label;
  const SharedText holder(
      Message("the recorded graph of ", root.name.view(), " (", label.Source(), ")"));
  for (std::vector<const TapeNode*> pending = {root.link.node.get()}; !pending.empty();) {
    const TapeNode& node = *pending.back();
    pending.pop_back();
    for (const SavedArray& saved : node.saved) Hold(saved.array, holder, holders);
    if (node.slot) Hold(node.slot->gradient, holder, holders);
    for (const TapeLink& input : node.inputs) {
      if (input.node && holders.try_emplace(input.node.get(), holder).second) {
        pending.push_back(input.node.get());
      }
    }
  }
}

}  // namespace

void ForEachHolding(const DeviceState& device, absl::FunctionRef<void(const Holding&)> visit) {
  const Census& census = device.runtime.census;
  absl::flat_hash_map<const Buffer*, uint64_t> buffers;
  for (const auto& [array, birth] : census.arrays) {
    if (birth.device != &device) continue;
    uint64_t& born = buffers.try_emplace(array->buffer.get(), birth.time).first->second;
    born = std::min(born, birth.time);
    visit({array, birth.maker ? *birth.maker : array->buffer->label(), sizeof(ArrayState),
           birth.time});
  }
  for (const auto& [buffer, born] : buffers) {
    visit({buffer, buffer->label(), buffer->actual_bytes(), born});
  }
  for (const auto& [node, birth] : census.nodes) {
    if (birth.device == &device) visit({node, node->label, sizeof(TapeNode), birth.time});
  }
  for (const auto& [graph, birth] : census.graphs) {
    if (birth.device == &device) visit({graph, graph->label, HostBytes(*graph), birth.time});
  }
}

Holders FindHolders(const Census& census) {
  Holders holders;
  const SharedText cache = SharedText::Static("a graph cache");
  for (const auto& [graph, birth] : census.graphs) {
    holders.emplace(graph, cache);
    for (const Graph::External& external : graph->externals) Hold(external.bytes, cache, holders);
  }
  // What several histories share goes to the oldest array, which has kept it longest.
  std::vector<const ArrayState*> roots;
  for (const auto& [array, birth] : census.arrays) {
    if (array->link.node && !array->link.node->slot) roots.push_back(array);
  }
  std::ranges::sort(roots, {}, [](const ArrayState* root) { return root->link.node->time; });
  for (const ArrayState* root : roots) HoldHistory(*root, holders);
  // A buffer that a user's array shows would stay without the tape or the cache.
  for (const auto& [array, birth] : census.arrays) {
    if (!holders.contains(array)) holders.erase(array->buffer.get());
  }
  return holders;
}

}  // namespace tally::internal
