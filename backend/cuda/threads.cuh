// What a thread knows of its place, and how it combines values with others.
#pragma once

#include <cstdint>
#include <cstring>

#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/gpu_grid.h"

namespace tally::internal {

__device__ inline int64_t ThreadInGrid() {
  return int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}

__device__ inline int64_t ThreadsInGrid() { return int64_t{gridDim.x} * kBlockThreads; }

// In [0, teams.per_block()).
__device__ inline int TeamInBlock(Teams teams) {
  return threadIdx.x / (teams.size * teams.spacing) * teams.spacing + threadIdx.x % teams.spacing;
}

// In [0, teams.size).
__device__ inline int PlaceInTeam(Teams teams) { return threadIdx.x / teams.spacing % teams.size; }

// The value of the thread whose number differs in the bits of `mask`. The whole warp must call it.
template <typename T>
__device__ T Exchange(T value, int mask) {
  constexpr unsigned kWholeWarp = 0xFFFFFFFF;
  unsigned words[DivideUp(sizeof(T), sizeof(unsigned))] = {};
  memcpy(words, &value, sizeof value);
  for (unsigned& word : words) word = __shfl_xor_sync(kWholeWarp, word, mask);
  memcpy(&value, words, sizeof value);
  return value;
}

// Gives each thread the combination of its team's values, in a fixed order. `combine` is
// commutative. The whole block must call it.
template <typename T, typename Combine>
__device__ T CombineInTeam(Teams teams, T value, Combine combine) {
  const int reach = teams.size * teams.spacing;
  for (int mask = teams.spacing; mask < reach && mask < kWarpThreads; mask *= 2) {
    value = combine(value, Exchange(value, mask));
  }
  if (reach <= kWarpThreads) return value;

  __shared__ T values[kBlockThreads];
  values[threadIdx.x] = value;
  __syncthreads();
  const int first = threadIdx.x / reach * reach + threadIdx.x % kWarpThreads;
  value = values[first];
  for (int i = kWarpThreads; i < reach; i += kWarpThreads) {
    value = combine(value, values[first + i]);
  }
  __syncthreads();  // The next call writes `values` again.
  return value;
}

template <typename T>
__device__ T SumInTeam(Teams teams, T value) {
  return CombineInTeam(teams, value, [](T a, T b) { return a + b; });
}

}  // namespace tally::internal
