#include "tally/engine/fork.h"

#include <pthread.h>

namespace tally::internal {

int ForkDepth() {
  static int depth = 0;  // Changes only while a new child has a single thread.
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

}  // namespace tally::internal
