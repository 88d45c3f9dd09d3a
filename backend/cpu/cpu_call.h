#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/backend/kernel.h"
#include "tally/engine/executor.h"

namespace tally::internal {

// While one lives, this thread treats denormal numbers as zero: they are up to 100 times slower,
// and a result must not depend on the mode that a thread happened to be in.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  uint64_t previous_;
};

// A kernel's parallel loops. Bodies run in any order, on any thread, with denormals flushed.
class Parallel {
 public:
  explicit Parallel(Executor& executor) : executor_(&executor) {}

  // For a kernel that has only the thread that it is on.
  static Parallel Alone() { return {}; }

  // May decide how work is split only where the split cannot change a bit of the result.
  int threads() const { return executor_ != nullptr ? executor_->threads() : 1; }

  void For(int64_t count, absl::FunctionRef<void(int64_t index)> body) const;

  // Splits [0, size) at the multiples of `grain`, whatever the number of threads.
  void ForRanges(int64_t size, int64_t grain,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> body) const;

 private:
  Parallel() = default;

  Executor* executor_ = nullptr;
};

// What a CPU kernel is given.
struct CpuCall : KernelArgs {
  Parallel parallel;
};

}  // namespace tally::internal
