#include "tally/graph/leaks/holdings.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "tally/base/message.h"
#include "tally/graph/trace/graph.h"

namespace tally::internal {
namespace {

using Entry = ObjectRegistry::Entry;
using Holders = absl::flat_hash_map<const void*, SharedText>;

void Hold(const ArrayState& array, const SharedText& holder, Holders& holders) {
  holders.try_emplace(&array, holder);
  holders.try_emplace(array.buffer.get(), holder);
}

// Everything that the history of `root` keeps, and that has no holder yet.
void HoldHistory(const ArrayState& root, Holders& holders) {
  const Label& label = NodeOf(root)->label;
  const SharedText holder(
      Message("the recorded graph of ", root.name.view(), " (", label.Source(), ")"));
  for (std::vector<const TapeNode*> pending = {NodeOf(root)}; !pending.empty();) {
    const TapeNode& node = *pending.back();
    pending.pop_back();
    for (const SavedArray& saved : node.saved) {
      if (saved.array.defined()) Hold(StateOf(saved.array), holder, holders);
    }
    if (node.slot) Hold(StateOf(node.slot->gradient), holder, holders);
    for (const TapeLink& input : node.inputs) {
      if (input.node && holders.try_emplace(input.node.get(), holder).second) {
        pending.push_back(input.node.get());
      }
    }
  }
}

}  // namespace

void ForEachHolding(const DeviceState& device, absl::FunctionRef<void(const Holding&)> visit) {
  const ObjectRegistry& registry = device.runtime.registry;
  absl::flat_hash_map<const Buffer*, uint64_t> buffers;
  registry.ForEach<ArrayState>([&](const ArrayState& array, const Entry& entry) {
    if (entry.device != &device) return;
    uint64_t& made_at = buffers.try_emplace(array.buffer.get(), entry.made_at).first->second;
    made_at = std::min(made_at, entry.made_at);
    visit(
        {&array, entry.maker ? *entry.maker : array.buffer->label(), sizeof array, entry.made_at});
  });
  for (const auto& [buffer, made_at] : buffers) {
    visit({buffer, buffer->label(), buffer->actual_bytes(), made_at});
  }
  registry.ForEach<TapeNode>([&](const TapeNode& node, const Entry& entry) {
    if (entry.device == &device) visit({&node, node.label, sizeof node, entry.made_at});
  });
  registry.ForEach<Graph>([&](const Graph& graph, const Entry& entry) {
    if (entry.device != &device) return;
    visit({&graph, graph.label, sizeof graph + graph.forward->HostBytes(), entry.made_at});
  });
}

Holders FindHolders(const ObjectRegistry& registry) {
  Holders holders;
  const SharedText cache = SharedText::Static("a graph cache");
  registry.ForEach<Graph>(
      [&](const Graph& graph, const Entry&) { holders.emplace(&graph, cache); });
  registry.ForEach<ArrayState>([&](const ArrayState& array, const Entry&) {
    if (array.trace != 0) Hold(array, cache, holders);
  });
  // What several histories share goes to the oldest array, which has kept it longest.
  std::vector<const ArrayState*> roots;
  registry.ForEach<ArrayState>([&](const ArrayState& array, const Entry&) {
    if (NodeOf(array) != nullptr && !NodeOf(array)->slot) roots.push_back(&array);
  });
  std::ranges::sort(roots, {}, [](const ArrayState* root) { return NodeOf(*root)->time; });
  for (const ArrayState* root : roots) HoldHistory(*root, holders);
  // A buffer that a user's array shows would stay without the tape or the cache.
  registry.ForEach<ArrayState>([&](const ArrayState& array, const Entry&) {
    if (!holders.contains(&array)) holders.erase(array.buffer.get());
  });
  return holders;
}

}  // namespace tally::internal
