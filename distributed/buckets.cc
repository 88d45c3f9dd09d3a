#include "tally/distributed/buckets.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "tally/base/tensor_spec.h"

namespace tally::internal {
namespace {

constexpr size_t kMemberAlignment = kCpuAlignment / sizeof(float);

// For each leaf of the pass, how many nodes must run before its gradient is whole.
RecycledMap<const TapeNode*, size_t> Completions(NodeSpan nodes) {
  RecycledMap<const TapeNode*, size_t> completions;
  for (const auto& node : nodes) {
    if (node->slot) completions[node.get()] = 0;
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const TapeLink& input : nodes[i]->inputs) {
      const auto leaf = completions.find(input.node.get());
      if (leaf != completions.end()) leaf->second = i + 1;
    }
  }
  return completions;
}

// Names the ends, and leaves the rest to a checksum.
std::string Describe(std::span<const ParameterState* const> members, int64_t size) {
  std::string paths;
  for (const ParameterState* member : members) paths += member->label.Path() + ' ';
  return Message("averaging ", members.size(), " gradients, of ", members.front()->label.Path(),
                 " to ", members.back()->label.Path(), " (", size, " numbers, checksum ",
                 std::hash<std::string>()(paths) % 100'000'000, ")");
}

}  // namespace

std::vector<Bucket> PlanBuckets(std::span<const WeakParameter> parameters, NodeSpan nodes,
                                size_t bucket_bytes) {
  const auto completions = Completions(nodes);
  std::vector<Bucket> buckets;
  Bucket open;
  std::vector<const ParameterState*> owners;
  const auto close = [&] {
    open.what = Describe(std::exchange(owners, {}), open.size);
    buckets.push_back(std::exchange(open, {.ready_after = open.ready_after}));
  };
  for (size_t i = parameters.size(); i-- > 0;) {
    const auto parameter = parameters[i].lock();
    const auto completion = completions.find(parameter ? parameter->leaf.node.get() : nullptr);
    if (completion == completions.end()) continue;
    const NDArray& gradient = parameter->leaf.node->slot->gradient();
    owners.push_back(parameter.get());
    open.members.push_back({gradient, open.size});
    open.size += static_cast<int64_t>(AlignUp(SpecOf(gradient).size(), kMemberAlignment));
    open.ready_after = std::max(open.ready_after, completion->second);
    if (open.size * sizeof(float) >= bucket_bytes) close();
  }
  if (!owners.empty()) close();
  return buckets;
}

}  // namespace tally::internal
