#pragma once

#include <cstddef>

namespace tally::internal {

// Where a pool gets its memory. The pool makes one call at a time.
class MemorySource {
 public:
  virtual ~MemorySource() = default;

  // A power of two that divides every address.
  virtual size_t alignment() const = 0;

  // Null if the system has no more.
  virtual void* Allocate(size_t bytes) = 0;

  virtual void Free(void* data, size_t bytes) noexcept = 0;

  // Gives the system the little that Free may have kept for the next Allocate.
  virtual void Purge() noexcept {}
};

}  // namespace tally::internal
