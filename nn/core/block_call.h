#pragma once

#include <source_location>
#include <span>
#include <utility>

#include "tally/base/context.h"
#include "tally/nn/core/block_tree.h"
#include "tally/profiler/scope.h"

namespace tally::internal {

// Lives while this thread is inside a block, and opens the block's scope.
class BlockCall {
 public:
  [[nodiscard]] BlockCall(const BlockState& block, std::source_location where);

  // Whether to use the block's graphs. A replay would hide its children from a summary.
  bool Replays() const;
  std::vector<NDArray> Replay(TracedFunction forward, std::span<const NDArray> inputs,
                              std::string_view bucket) const;
  void NoteResults(std::span<const NDArray> results) const;

  // The line that called the innermost block. Tally's own layers give it to their operators, so
  // that a profile points into the user's code.
  static std::source_location Site() { return context.block.site; }
  static Name OutputName() { return {LayerOutput(), Site()}; }

  // Each of the two default Forward methods calls the other. True if that has happened already.
  static bool Delegate() { return std::exchange(context.block.delegated, true); }

 private:
  const BlockState& block_;
  ScopeGuard scope_;
  Override<Context::BlockCall> innermost_;
};

// For a layer that is about to fix its parameters' shapes.
void RequireParameterType(const NDArray& x);

}  // namespace tally::internal
