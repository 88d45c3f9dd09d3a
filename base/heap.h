#pragma once

#include <new>

namespace tally::internal {

// Throws OutOfMemory, and needs no heap for that.
[[noreturn]] void ThrowOutOfHeap();

// Calls `body`, and turns a refusal of the heap into the OutOfMemory that users catch.
template <typename Body>
[[gnu::always_inline]] inline decltype(auto) WithHeapErrors(Body&& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    ThrowOutOfHeap();
  }
}

}  // namespace tally::internal
