#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "tally/backend/cuda/runtime_api.h"

namespace tally::internal {

// Pinned host memory for copies to pass through: one from pageable memory may block the host, or
// return before it has happened. Thread-safe.
class Staging {
 public:
  struct Block {
    PinnedBytes data;
    Event done;  // Record it after the copy. The block is not handed out again until then.
  };

  // Calls `copy(block, offset, size)` for each piece of `bytes`, with a block that holds the piece.
  // It waits for the device only if that is many copies behind.
  void InPieces(size_t bytes, absl::FunctionRef<void(const Block&, size_t, size_t)> copy);

 private:
  void WithBlock(size_t bytes, absl::FunctionRef<void(const Block&)> use);

  std::mutex mutex_;
  // By capacity, and oldest first. A block returns by a splice, which needs no heap.
  std::map<size_t, std::list<Block>> returned_;
};

}  // namespace tally::internal
