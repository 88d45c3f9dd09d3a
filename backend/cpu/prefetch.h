#pragma once

#include <cstdint>

namespace tally::internal {

// Asks for the cache line that lies `ahead` bytes after `data`, which may be anywhere, in order to
// write it. A result's memory is often in another core's cache, and stores alone would fetch only a
// few lines from there at a time.
inline void PrefetchForWriting(const void* data, uintptr_t ahead = 0) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + ahead;
#if defined(__x86_64__)
  // The builtin needs a target that Highway lacks. Processors without this instruction skip it.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(reinterpret_cast<const void*>(address), /*rw=*/1);
#endif
}

// Asks for the elements [begin, end) to be brought into the second cache, in order to read them.
template <typename T>
void PrefetchElements(const T* data, int64_t begin, int64_t end) {
  constexpr int64_t kLineElements = 64 / sizeof(T);
  for (int64_t i = begin; i < end; i += kLineElements) {
    __builtin_prefetch(data + i, /*rw=*/0, /*locality=*/2);
    asm volatile("");  // Else GCC may drop a function that only prefetches.
  }
}

}  // namespace tally::internal
