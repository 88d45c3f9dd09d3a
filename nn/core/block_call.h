#pragma once

#include <map>
#include <source_location>
#include <span>
#include <vector>

#include "tally/nn/core/block_tree.h"
#include "tally/profiler/scope.h"

namespace tally::internal {

// While one lives, it notes the shapes that each block returns on this thread.
class ResultShapes {
 public:
  [[nodiscard]] ResultShapes();
  ~ResultShapes();
  ResultShapes(const ResultShapes&) = delete;
  ResultShapes& operator=(const ResultShapes&) = delete;

  std::map<const BlockState*, std::vector<Shape>> by_block;

 private:
  ResultShapes* outer_;
};

// Lives while this thread is inside a block, and opens the block's scope.
class BlockCall {
 public:
  [[nodiscard]] BlockCall(const BlockState& block, std::source_location where);
  ~BlockCall();
  BlockCall(const BlockCall&) = delete;
  BlockCall& operator=(const BlockCall&) = delete;

  // Whether to use the block's graphs. A replay would hide its children from ResultShapes.
  bool Replays() const;
  void NoteResults(std::span<const NDArray> results) const;

  // The line that called the innermost block. Tally's own layers give it to their operators, so
  // that a profile points into the user's code.
  static std::source_location Site();
  static Name OutputName() { return {LayerOutput(), Site()}; }

  // Each of the two default Forward methods calls the other. True if that has happened already.
  static bool Delegate();

 private:
  const BlockState& block_;
  ScopeGuard scope_;
  std::source_location where_;
  bool delegated_ = false;
  BlockCall* outer_;
};

// For a layer that is about to fix its parameters' shapes.
void RequireParameterType(const NDArray& x);

}  // namespace tally::internal
