// Memory for the small objects and lists that every operator call makes and drops.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace tally::internal {

// The blocks that this thread has freed, for its next requests. A shelf is the free list of a size.
class SpareBlocks {
 public:
  [[gnu::always_inline]] static void* Take(size_t bytes) {
    if (bytes > BlockBytes(kShelves - 1)) return New(bytes);
    Shelf& shelf = shelves_[ShelfFor(bytes)];
    if (shelf.first == nullptr) return New(BlockBytes(ShelfFor(bytes)));
    ++shelf.room;
    return std::exchange(shelf.first, shelf.first->next);
  }

  static void Give(void* block, size_t bytes) noexcept {
    if (bytes > BlockBytes(kShelves - 1)) return ::operator delete(block);
    Shelf& shelf = shelves_[ShelfFor(bytes)];
    if (shelf.room == 0) return Discard(block);
    --shelf.room;
    shelf.first = new (block) Link{shelf.first};
  }

 private:
  // Blocks have the sizes that glibc's malloc rounds to anyway, so none wastes more than it would.
  static constexpr size_t kSmallest = 24;
  static constexpr size_t kStep = 16;
  static constexpr size_t kFineShelves = 256;

  // Then sizes double, for the lists of a large graph's buffers.
  static constexpr size_t kFirstCoarse = size_t{8} << 10;
  static constexpr size_t kShelves = kFineShelves + 6;

  struct Link {
    Link* next;
  };
  struct Shelf {
    Link* first;
    size_t room;
  };
  class Opening;

  static constexpr size_t BlockBytes(size_t shelf) {
    return shelf < kFineShelves ? kSmallest + shelf * kStep
                                : kFirstCoarse << (shelf - kFineShelves);
  }
  static constexpr size_t ShelfFor(size_t bytes) {
    if (bytes > BlockBytes(kFineShelves - 1)) [[unlikely]]
      return kFineShelves + std::bit_width((bytes - 1) / kFirstCoarse);
    return bytes <= kSmallest ? 0 : (bytes - kSmallest + kStep - 1) / kStep;
  }

  static void* New(size_t bytes);  // Throws OutOfMemory.

  // Frees a block that found no room. A thread's first call opens its shelves.
  static void Discard(void* block) noexcept;

  static inline thread_local constinit std::array<Shelf, kShelves> shelves_{};
};

template <typename T>
struct Recycled {
  using value_type = T;

  Recycled() = default;
  template <typename Other>
  Recycled(Recycled<Other> /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(SpareBlocks::Take(count * sizeof(T))); }
  void deallocate(T* objects, size_t count) { SpareBlocks::Give(objects, count * sizeof(T)); }
  bool operator==(const Recycled&) const = default;
};

// A base for classes that `new` makes.
struct RecycledObject {
  static void* operator new(size_t bytes) { return SpareBlocks::Take(bytes); }
  static void operator delete(void* object, size_t bytes) { SpareBlocks::Give(object, bytes); }
};

template <typename T>
using RecycledVector = std::vector<T, Recycled<T>>;

template <typename T, typename... Arguments>
std::shared_ptr<T> MakeRecycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(Recycled<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace tally::internal
