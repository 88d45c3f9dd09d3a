#pragma once

#include <cstdint>
#include <mutex>

#include "tally/base/random_key.h"
#include "tally/engine/fork.h"
#include "tally/base/guards.h"

namespace tally::internal {

// Gives each random operator a sequence of its own when it is called, so the numbers do not depend
// on when, or on how many threads, its kernel runs. Thread-safe.
class RandomSource {
 public:
  explicit RandomSource(uint64_t seed) : next_{.seed = seed} {}

  void Seed(uint64_t seed) { Restore({.seed = seed}); }

  // To what Peek gave.
  void Restore(RandomKey next) {
    const std::scoped_lock lock(mutex_);
    next_ = next;
  }

  RandomKey Peek() {
    const std::scoped_lock lock(mutex_);
    return next_;
  }

  // A replay could not repeat what host code does with a key.
  RandomKey Draw() {
    if (context.tracer != nullptr) context.tracer->MakeSingleUse();
    const std::scoped_lock lock(mutex_);
    return {next_.seed, next_.stream++};
  }

 private:
  RuntimeMutex<> mutex_;
  RandomKey next_;
};

}  // namespace tally::internal
