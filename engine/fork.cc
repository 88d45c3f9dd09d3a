#include "tally/engine/fork.h"

#include <pthread.h>

#include "tally/base/message.h"

namespace tally::internal {

int ForkMark::process_depth_ = 0;

int ForkMark::Depth() {
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork(nullptr, nullptr, [] { ++process_depth_; });
  return process_depth_;
}

void ForkMark::RejectInherited() {
  Reject<Error>(
      "this Runtime was made before fork(), and its threads exist only in the parent process; "
      "make a new Runtime in the child");
}

}  // namespace tally::internal
