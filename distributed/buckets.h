#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tally/imperative/autograd/backprop.h"
#include "tally/nn/core/block_tree.h"

namespace tally::internal {

using WeakParameter = std::weak_ptr<const ParameterState>;

// Gradients that travel together.
struct Bucket {
  struct Member {
    NDArray gradient;
    int64_t offset = 0;
  };

  std::vector<Member> members;
  int64_t size = 0;        // In numbers, with the gaps that align the members.
  size_t ready_after = 0;  // How many nodes of the pass must run first.
  std::string what;        // The same on two ranks only if the members are.
};

// Groups the gradients that a pass over `nodes` reaches. The last parameter comes first, as its
// gradient usually does. The order of the nodes plays no part, since it may differ between ranks.
std::vector<Bucket> PlanBuckets(std::span<const WeakParameter> parameters, NodeSpan nodes,
                                size_t bucket_bytes);

}  // namespace tally::internal
