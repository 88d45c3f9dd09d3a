// How the CPU runs a stage on several threads. Calls that need not wait for each other form a wave,
// which ends in one barrier. A call that can be cut is, so that a thread takes its own rows through
// all the calls that need no others. Waves follow from a finished plan, and change neither a byte
// of memory nor a bit of a result, so they may depend on the number of threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tally/engine/executor.h"
#include "tally/graph/run/cut_call.h"

namespace tally::internal {

// Consecutive calls of a stage, none of which can fail. So their order does not show, and a step
// stays all or nothing.
struct Segment {
  static constexpr size_t kMostOperands = 12;  // Of one call. More would need the heap.

  struct Piece {
    uint32_t call;  // In `calls`.
    int part;
  };
  using Strand = std::vector<Piece>;  // One thread runs these in order.
  using Wave = std::vector<Strand>;   // Each thread starts on its own equal share of these.

  void Run(std::span<std::byte* const> addresses, std::span<const StepValues> steps,
           Executor& executor) const;

  size_t HostBytes() const;

  size_t begin;
  size_t end;
  std::vector<CutCall> calls;
  std::vector<Wave> waves;
  PartSpecs specs;
};

// The segments of `calls` that threads would run more quickly in waves, in order.
std::vector<Segment> PlanWaves(std::span<const PlacedCall> calls, const Executor& executor);

}  // namespace tally::internal
