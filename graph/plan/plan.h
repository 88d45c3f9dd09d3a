#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tally/graph/ir/ir.h"
#include "tally/storage/pool.h"

namespace tally::internal {

// Where every storage of a graph lies when it runs. A run's buffers are numbered: first the graph's
// inputs, and then the plan's allocations.
struct Plan {
  struct Allocation {
    size_t bytes = 0;
    Label label;
    LedgerParts parts;  // Set for an arena: the values that are live when it is fullest.
    PackedShape shape;
  };
  struct Location {
    int buffer = kNoId;
    size_t offset = 0;
  };
  // Consecutive nodes that run as one task. Buffers come and go only between stages.
  struct Stage {
    NodeId end = 0;            // Just past its last node.
    std::vector<int> release;  // Before it begins.
    std::vector<int> acquire;  // After that.
  };

  // Starts a plan that has places for the inputs alone.
  explicit Plan(const Ir& ir);

  // Adds an allocation to the last stage, and returns the number of its buffer.
  int Allocate(Allocation allocation);
  const Allocation& AllocationOf(int buffer) const { return allocations[buffer - input_count]; }
  bool IsArena(int buffer) const { return buffer >= input_count && AllocationOf(buffer).parts; }

  int input_count;
  std::vector<Allocation> allocations;
  std::vector<Location> locations;  // By storage.
  std::vector<Stage> stages;
  size_t peak_bytes = 0;  // Of the allocations and donated inputs together.

  // Buffers without saved values that a recorded call holds nonetheless, until its backward pass.
  std::vector<int> held;
};

struct PlanOptions {
  const Pool& pool;  // It is asked only how it rounds sizes.
  size_t alignment = 1;
  Label arena_label;
  bool one_stage = false;  // For a graph that must run whole or not at all.
};

// Puts each temporary in an arena, or in a result that is yet to be written. Where one stage would
// take more memory than eager code needs, it makes several.
Plan PlanMemory(const Ir& ir, const PlanOptions& options);

// The text of `ir`, with the stages and the place of each value.
std::string Print(const Ir& ir, const Plan& plan);

}  // namespace tally::internal
