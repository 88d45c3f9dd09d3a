#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "tally/graph/ir/builder.h"

namespace tally::internal {

// Tells which of a graph's calls can fail although their inputs have not. A backward call checks
// the indices that its forward call has checked already, and so finds no fault in them.
class Fallibility {
 public:
  // Takes each call once, in order.
  bool CanFail(const Operator& op, const Label& label, std::span<const StorageView> inputs,
               std::span<const StorageView> outputs);

  // The storage whose values this one has. That is itself, unless it is the copy that a call got of
  // a strided input: a forward call and its backward call then read the same indices in two copies.
  StorageId OriginalOf(StorageId storage) const;

 private:
  std::unordered_map<StorageId, StorageId> originals_;
  std::unordered_set<StorageId> checked_;
};

}  // namespace tally::internal
