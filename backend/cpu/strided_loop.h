#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/loop_nest.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

// The elements in one parallel task of a kernel that does little for each.
inline constexpr int64_t kElementwiseGrain = 16384;

// Corresponding elements of a call's operands, contiguous in each. The output may be an input.
struct ContiguousRun {
  int64_t size = 0;
  void* output = nullptr;
  std::array<const void*, LoopNest::kMaxOperands - 1> inputs{};
};

// Covers a call's one output and its inputs, which have one shape and any layouts and types, with
// runs, in parallel. `body` writes the whole output of each. What is not contiguous in memory
// passes through a small tile, so a kernel needs just one loop.
void ForEachRun(const CpuCall& call, absl::FunctionRef<void(const ContiguousRun&)> body);

// The same for some of a nest's elements, on this thread.
void ForEachRun(const LoopNest& nest, std::span<const LoopOperand> operands, LoopRows elements,
                absl::FunctionRef<void(const ContiguousRun&)> body);

// Copies between arrays of one shape and type block by block, if they are contiguous along
// different axes: a walk in the order of either would waste the other's cache lines. Returns false,
// having done nothing, for any other pair.
bool TryTranspose(const TensorView& from, const TensorView& to, const Parallel& parallel);

}  // namespace tally::internal
