#include "tally/base/recycled.h"

#include <pthread.h>

#include <atomic>

#include "absl/base/config.h"
#include "tally/base/heap.h"

namespace tally::internal {

// Gives a thread's shelves room, and empties them when it ends. That takes a POSIX key: to register
// the destructor of a thread_local, glibc allocates, and aborts if it cannot.
class SpareBlocks::Opening {
 public:
  Opening() : has_key_(pthread_key_create(&key_, Close) == 0) {}
  ~Opening() {
    // This library may be about to be unloaded, so threads that end later must not call Close.
    if (has_key_.exchange(false)) pthread_key_delete(key_);
  }
  Opening(const Opening&) = delete;
  Opening& operator=(const Opening&) = delete;

  void Open() {
    if (!has_key_ || pthread_setspecific(key_, this) != 0) return;
    for (size_t i = 0; i < kShelves; ++i) {
      shelves_[i].room =
          i < kFineShelves ? kBytesPerFineShelf / BlockBytes(i) : kBlocksPerCoarseShelf;
    }
  }

 private:
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  // Reuse would hide a use after free.
  static constexpr size_t kBytesPerFineShelf = 0;
  static constexpr size_t kBlocksPerCoarseShelf = 0;
#else
  static constexpr size_t kBytesPerFineShelf = size_t{64} << 10;

  // A replay holds several lists of one size at once, however long they are, and must not ask the
  // heap for any. Full coarse shelves take just under 4 MiB in all.
  static constexpr size_t kBlocksPerCoarseShelf = 8;
#endif

  // It leaves no room, because the thread may still drop an array afterwards.
  static void Close(void* /*opening*/) {
    for (Shelf& shelf : shelves_) {
      while (shelf.first != nullptr)
        ::operator delete(std::exchange(shelf.first, shelf.first->next));
      shelf.room = 0;
    }
  }

  pthread_key_t key_{};
  std::atomic<bool> has_key_;
};

void* SpareBlocks::New(size_t bytes) {
  return WithHeapErrors([&] { return ::operator new(bytes); });
}

void SpareBlocks::Discard(void* block) noexcept {
  ::operator delete(block);
  thread_local bool opened = false;
  if (std::exchange(opened, true)) return;
  static Opening opening;
  opening.Open();
}

}  // namespace tally::internal
