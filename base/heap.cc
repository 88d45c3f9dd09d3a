#include "tally/base/heap.h"

#include "tally/base/error.h"

namespace tally::internal {
namespace {

// Copies of an exception share its message, and the C++ runtime has a reserve for the thrown
// object. It is never destroyed, because arrays may be used while the process exits.
const OutOfMemory& OutOfHeap() {
  static const OutOfMemory& error = *new OutOfMemory(
      "out of memory: the system refused Tally's request for memory outside its pools. Free some "
      "memory or raise the process's limit, and try again. A memory_budget of AvailableMemory() "
      "keeps the pools from taking all of it.",
      /*requested_bytes=*/0);
  return error;
}

[[maybe_unused]] const OutOfMemory& made_at_load = OutOfHeap();

}  // namespace

void ThrowOutOfHeap() { throw OutOfMemory(OutOfHeap()); }

}  // namespace tally::internal
