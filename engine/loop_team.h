#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tally::internal {

// The parallel loops in progress, and the threads that help with them. A helper stays awake for a
// moment after a loop, because joining the next one then takes a fraction of a microsecond, and
// waking up takes as long as a small kernel. Thread-safe.
class LoopTeam {
 public:
  explicit LoopTeam(int threads) : threads_(threads) {}

  // Executor::ParallelFor. Each call of `recruit` must have some thread call Help, at any later
  // time. The loop never waits for that.
  void Lead(int64_t count, absl::FunctionRef<void(int64_t)> body,
            absl::FunctionRef<void()> recruit);

  // Returns when there has been no loop for a while, or at once between loops if
  // `needed_elsewhere`.
  void Help(absl::FunctionRef<bool()> needed_elsewhere) noexcept;

 private:
  class Loop;

  int Open(Loop& loop);  // Returns how many helpers to recruit.
  void Close(Loop& loop);
  bool JoinOrLeave(bool may_leave);

  const int threads_;
  tbb::spin_mutex mutex_;
  Loop* newest_ = nullptr;
  int helpers_ = 0;  // Recruited, and not yet gone.
  std::atomic<uint64_t> opened_ = 0;
};

}  // namespace tally::internal
