// What the Runtimes of a process share of the cards: their count, their memory, and the locks on
// their captures.
#pragma once

#include "tally/storage/memory_source.h"

namespace tally::internal {

// Has the pools on the current device free the cached chunks that no task uses, and tells whether
// there were any. It waits for the device but for no task, so a kernel's host side may call it.
// Under a CaptureLock it does nothing.
bool FreeCachedMemory();

// Has FreeCachedMemory call `reclaim` for the card `index`, in place of what `owner` gave before.
// An empty one ends that, once any call is over.
void SetCardReclaimer(int index, const void* owner, const MemorySource::Reclaimer& reclaim);

// The process's lock on the current device's stream captures. Waiting for a whole device spoils the
// captures of every thread, and destroying a library's handle does that, so both hold this. Take it
// after a backend's lock.
class CaptureLock {
 public:
  [[nodiscard]] CaptureLock();
  ~CaptureLock();
  CaptureLock(const CaptureLock&) = delete;
  CaptureLock& operator=(const CaptureLock&) = delete;

  static bool IsHeldByThisThread();
};

}  // namespace tally::internal
