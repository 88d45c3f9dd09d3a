#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "tally/backend/cuda/runtime_api.h"

namespace tally::internal {

// Pinned host memory for copies to pass through: one from pageable memory may block the host, or
// return before it has happened. Thread-safe.
class Staging {
 public:
  static constexpr size_t kMaxBytes = size_t{4} << 20;  // Of a block.

  struct Block {
    size_t capacity;
    PinnedBytes data;
    Event done;  // Record it after the copy. The block is not handed out again until then.
  };
  struct Returner {
    void operator()(Block* block) const { staging->Return(block); }
    Staging* staging;
  };
  using Loan = std::unique_ptr<Block, Returner>;

  // Waits for the device only if it is many copies behind.
  Loan Borrow(size_t bytes);

 private:
  void Return(Block* block);

  std::mutex mutex_;
  std::map<size_t, std::deque<std::unique_ptr<Block>>> returned_;  // By capacity; oldest first.
};

}  // namespace tally::internal
