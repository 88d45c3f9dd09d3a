#pragma once

#include <mutex>

namespace tally::internal {

// How many forks lie between this process and the one that first called this. State that noted
// another value belongs to an ancestor, and so do its threads.
int ForkDepth();

// Throws Error unless this is the process that had that depth.
void RejectIfForkedSince(int depth);

// A mutex of a Runtime. In a child of fork, where its holder may not exist, locking throws Error
// rather than hang. So a destructor asks `inherited` first.
template <typename Mutex = std::mutex>
class RuntimeMutex {
 public:
  void lock() {
    RejectIfForkedSince(fork_depth_);
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

  bool inherited() const { return fork_depth_ != ForkDepth(); }

 private:
  const int fork_depth_ = ForkDepth();
  Mutex mutex_;
};

}  // namespace tally::internal
