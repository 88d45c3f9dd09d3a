// Memory for the small objects that every operator call makes and drops.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "absl/base/config.h"

namespace tally::internal {

// The blocks of one size that this thread has freed, for its next requests.
template <size_t kBytes>
class SpareBlocks {
 public:
  static void* Take() {
    if (first_ == nullptr) return ::operator new(kBytes);
    ++room_;
    return std::exchange(first_, first_->next);
  }

  static void Give(void* block) noexcept {
    if (room_ == 0 && !Open()) return ::operator delete(block);
    --room_;
    first_ = new (block) Link{first_};
  }

 private:
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  static constexpr int kCapacity = 0;  // Reuse would hide a use after free.
#else
  static constexpr int kCapacity = 256;
#endif

  struct Link {
    Link* next;
  };

  // An array may be dropped after its thread's destructors have run, and must find no room then.
  struct Closer {
    ~Closer() {
      while (first_ != nullptr) ::operator delete(Take());
      room_ = 0;
    }
  };

  // Makes room, once in a thread's life.
  static bool Open() {
    if (std::exchange(opened_, true)) return false;
    thread_local const Closer kCloser;
    room_ = kCapacity;
    return room_ > 0;
  }

  static inline thread_local constinit Link* first_ = nullptr;
  static inline thread_local constinit int room_ = 0;
  static inline thread_local constinit bool opened_ = false;
};

// An allocator of single objects, as std::list and std::allocate_shared ask for.
template <typename T>
struct Recycled {
  using value_type = T;

  Recycled() = default;
  template <typename Other>
  Recycled(Recycled<Other> /*other*/) {}

  T* allocate(size_t /*one*/) { return static_cast<T*>(SpareBlocks<sizeof(T)>::Take()); }
  void deallocate(T* object, size_t /*one*/) { SpareBlocks<sizeof(T)>::Give(object); }
  bool operator==(const Recycled&) const = default;
};

template <typename T, typename... Arguments>
std::shared_ptr<T> MakeRecycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(Recycled<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace tally::internal
