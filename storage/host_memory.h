#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <utility>

namespace tally::internal {

// Held while memory is mapped for a pool, and across a fork. Whoever holds it can therefore count
// on the room that CanMap has found.
std::mutex& MappingMutex();

// Whether the system would give the process this much more.
bool CanMap(size_t bytes);

// Memory for the CPU's chunks, straight from the system, because malloc keeps what lies between its
// live blocks. A large chunk is a mapping, with huge pages. Small ones share mappings, so that none
// is rounded up to pages or counts against the limit on mappings. Not thread-safe. It must
// outlive its chunks.
class HostMemory {
 public:
  static constexpr size_t kAlignment = 64;
  static constexpr size_t kHugePage = size_t{2} << 20;  // From here on, a chunk is large.

  void* Allocate(size_t bytes);  // Null if the system or the heap has no more.

  // The latest small chunks, up to kHugePage in all, stay resident until Purge: a pool at its
  // budget frees one in order to allocate another, which would fault the same pages in again.
  void Free(void* data, size_t bytes) noexcept;

  // Also unmaps what it can, which counts under a limit on addresses.
  void Purge() noexcept;

 private:
  using Range = std::span<std::byte>;

  // The unused parts of some mappings. Neighbours merge.
  class Holes {
   public:
    Holes() = default;
    ~Holes();
    Holes(const Holes&) = delete;
    Holes& operator=(const Holes&) = delete;

    std::byte* Take(size_t bytes);     // From the smallest that fits. Null if none does.
    void Add(Range range) noexcept;    // Without heap, it may unmap the range instead.
    void Purge(Range freed) noexcept;  // Gives back the pages of `freed` that are wholly unused.
    void Unmap(size_t least_bytes) noexcept;  // The whole pages of each hole of that size or more.

   private:
    using ByAddress = std::map<std::byte*, size_t>;

    void Insert(Range range) noexcept;
    void Move(ByAddress::iterator hole, Range to) noexcept;  // An empty range removes it.

    ByAddress by_address_;
    std::set<std::pair<size_t, std::byte*>> by_size_;
  };

  Holes& HolesFor(size_t bytes);
  void GiveBack(size_t least_unmapped) noexcept;

  std::array<Holes, 3> holes_;
  std::array<Range, 256> unpurged_;
  size_t unpurged_count_ = 0;
  size_t unpurged_bytes_ = 0;
};

}  // namespace tally::internal
