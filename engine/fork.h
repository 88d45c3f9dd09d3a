#pragma once

#include <mutex>

namespace tally::internal {

// Remembers the process that made it. Every operator asks several, so that is inline.
class ForkMark {
 public:
  // Whether this is a child of that process, and so lacks its threads.
  bool inherited() const { return depth_ != process_depth_; }

  void RejectIfInherited() const {
    if (inherited()) RejectInherited();
  }

 private:
  static int Depth();  // Counts forks from its first call on.
  [[noreturn]] static void RejectInherited();

  static int process_depth_;  // Changes only while a new child has a single thread.
  const int depth_ = Depth();
};

// A mutex of a Runtime. In a child of fork, where its holder may not exist, locking throws Error
// rather than hang. So a destructor asks `inherited` first.
template <typename Mutex = std::mutex>
class RuntimeMutex {
 public:
  void lock() {
    mark_.RejectIfInherited();
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

  bool inherited() const { return mark_.inherited(); }

 private:
  ForkMark mark_;
  Mutex mutex_;
};

}  // namespace tally::internal
