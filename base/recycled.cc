#include "tally/base/recycled.h"

namespace tally::internal {

// The shelves have room only while it lives: an array may be dropped after its thread's
// destructors have run.
class SpareBlocks::Opening {
 public:
  Opening() {
    for (size_t i = 0; i < kShelves; ++i) shelves_[i].room = kBytesPerShelf / BlockBytes(i);
  }
  ~Opening() {
    for (Shelf& shelf : shelves_) {
      while (shelf.first != nullptr)
        ::operator delete(std::exchange(shelf.first, shelf.first->next));
      shelf.room = 0;
    }
  }
  Opening(const Opening&) = delete;
  Opening& operator=(const Opening&) = delete;
};

void SpareBlocks::Discard(void* block) noexcept {
  ::operator delete(block);
  thread_local bool opened = false;
  if (std::exchange(opened, true)) return;
  thread_local const Opening kOpening;
}

}  // namespace tally::internal
