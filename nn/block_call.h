#pragma once

#include <source_location>

#include "tally/nn/block_tree.h"
#include "tally/profiler/scope.h"

namespace tally::internal {

// Lives while this thread is inside a block, and opens the block's scope.
class BlockCall {
 public:
  [[nodiscard]] BlockCall(const BlockState& block, std::source_location where);
  ~BlockCall();
  BlockCall(const BlockCall&) = delete;
  BlockCall& operator=(const BlockCall&) = delete;

  // The line that called the innermost block. Tally's own layers give it to their operators, so
  // that a profile points into the user's code.
  static std::source_location Site();
  static Name OutputName() { return {LayerOutput(), Site()}; }

  // Each of the two default Forward methods calls the other. True if that has happened already.
  static bool Delegate();

 private:
  ScopeGuard scope_;
  std::source_location where_;
  bool delegated_ = false;
  BlockCall* outer_;
};

}  // namespace tally::internal
