#include "tally/backend/cuda/staging.h"

#include <algorithm>
#include <bit>

#include "absl/cleanup/cleanup.h"

namespace tally::internal {

void Staging::InPieces(size_t bytes, absl::FunctionRef<void(const Block&, size_t, size_t)> copy) {
  constexpr size_t kMaxBytes = size_t{4} << 20;
  for (size_t offset = 0; offset < bytes; offset += kMaxBytes) {
    const size_t size = std::min(bytes - offset, kMaxBytes);
    WithBlock(size, [&](const Block& block) { copy(block, offset, size); });
  }
}

void Staging::WithBlock(size_t bytes, absl::FunctionRef<void(const Block&)> use) {
  constexpr size_t kMinBytes = size_t{4} << 10;
  constexpr size_t kBytesInFlight = size_t{16} << 20;  // For each capacity.
  constexpr size_t kBlocksInFlight = 256;
  const size_t capacity = std::max(kMinBytes, std::bit_ceil(bytes));
  std::list<Block> taken;
  std::unique_lock lock(mutex_);
  std::list<Block>& blocks = returned_[capacity];
  if (blocks.size() >= std::min(kBlocksInFlight, kBytesInFlight / capacity) ||
      (!blocks.empty() && HasHappened(blocks.front().done))) {
    taken.splice(taken.end(), blocks, blocks.begin());
  }
  lock.unlock();
  const absl::Cleanup give_back = [&] {
    const std::scoped_lock again(mutex_);
    blocks.splice(blocks.end(), taken);
  };
  if (taken.empty()) {
    taken.push_back({NewPinnedBytes(capacity), NewEvent()});
  } else {
    AwaitEvent(taken.front().done.get());
  }
  use(taken.front());
}

}  // namespace tally::internal
