#include "tally/backend/cuda/staging.h"

#include <algorithm>
#include <bit>

namespace tally::internal {

Staging::Loan Staging::Borrow(size_t bytes) {
  constexpr size_t kMinBytes = size_t{4} << 10;
  constexpr size_t kBytesInFlight = size_t{16} << 20;  // For each capacity.
  constexpr size_t kBlocksInFlight = 256;
  const size_t capacity = std::max(kMinBytes, std::bit_ceil(bytes));
  Loan block(nullptr, {this});
  {
    const std::scoped_lock lock(mutex_);
    auto& blocks = returned_[capacity];
    if (blocks.size() >= std::min(kBlocksInFlight, kBytesInFlight / capacity) ||
        (!blocks.empty() && HasHappened(blocks.front()->done))) {
      block.reset(blocks.front().release());
      blocks.pop_front();
    }
  }
  if (block) {
    AwaitEvent(block->done);
  } else {
    block.reset(new Block{capacity, NewPinnedBytes(capacity), NewEvent()});
  }
  return block;
}

void Staging::Return(Block* block) {
  const std::scoped_lock lock(mutex_);
  returned_[block->capacity].emplace_back(block);
}

}  // namespace tally::internal
