#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/engine/executor.h"

namespace tally::internal {

// What the executors with threads of their own have in common.
class ThreadedExecutor : public Executor {
 public:
  int threads() const final { return threads_; }
  bool PrefersCaller(int64_t cost) const final;

 protected:
  // 0 is one per usable core. Throws InvalidArgument for a negative or absurd number.
  explicit ThreadedExecutor(int threads);

  // A Wait that runs no job.
  static void Sleep(absl::FunctionRef<void(Waker&)> arm);

 private:
  const int threads_;
};

}  // namespace tally::internal
