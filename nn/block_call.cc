#include "tally/nn/block_call.h"

#include <utility>

#include "tally/base/message.h"

namespace tally::internal {
namespace {

thread_local BlockCall* innermost = nullptr;

const SharedText& PathOf(const BlockState& block) {
  if (block.path.empty()) {
    Reject(JoinScope(CurrentScope().view(), block.kind), " was called before Initialize",
           innermost == nullptr ? "" : "; add every block with AddChild, then Initialize the net");
  }
  return block.path;
}

}  // namespace

BlockCall::BlockCall(const BlockState& block, std::source_location where)
    : scope_(PathOf(block)), where_(where), outer_(std::exchange(innermost, this)) {}

BlockCall::~BlockCall() { innermost = outer_; }

std::source_location BlockCall::Site() {
  return innermost == nullptr ? std::source_location() : innermost->where_;
}

bool BlockCall::Delegate() {
  return innermost == nullptr || std::exchange(innermost->delegated_, true);
}

}  // namespace tally::internal
