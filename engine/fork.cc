#include "tally/engine/fork.h"

#include <pthread.h>

#include "tally/base/message.h"

namespace tally::internal {

int ForkDepth() {
  static int depth = 0;  // Changes only while a new child has a single thread.
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

void RejectIfForkedSince(int depth) {
  if (depth == ForkDepth()) return;
  Reject<Error>(
      "this Runtime was made before fork(), and its threads exist only in the parent process; "
      "make a new Runtime in the child");
}

}  // namespace tally::internal
