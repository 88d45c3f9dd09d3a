// Two sums for each channel, in one launch or, where they are made in parts, two.
#pragma once

#include <cstdint>

#include "tally/backend/cuda/threads.cuh"
#include "tally/ops/norm/plans.h"

namespace tally::internal {

template <typename Summand>
__global__ void ChannelSumsKernel(GpuChannelPlan plan, Summand summand, TwoSums<double>* parts) {
  const Teams teams = plan.teams;
  for (int64_t task = blockIdx.x; task < plan.parts * plan.tiles; task += gridDim.x) {
    const int64_t part = task / plan.tiles;
    const int64_t channel = task % plan.tiles * teams.per_block() + TeamInBlock(teams);
    const int64_t terms = channel < plan.channels ? plan.per_channel() : 0;
    TwoSums<double> sums{};
    for (int64_t i = part * teams.size + PlaceInTeam(teams); i < terms;
         i += plan.parts * teams.size) {
      const int64_t outer = plan.inner == 1 ? i : i / plan.inner;
      const int64_t offset = i + (outer * (plan.channels - 1) + channel) * plan.inner;
      sums = sums + summand.Terms(offset, outer, channel);
    }
    sums = SumInTeam(teams, sums);
    if (channel >= plan.channels || PlaceInTeam(teams) != 0) continue;
    if (plan.parts > 1) {
      parts[part * plan.channels + channel] = sums;
    } else {
      summand.Finish(channel, sums);
    }
  }
}

template <typename Summand>
struct ChannelParts {
  __device__ TwoSums<double> Terms(int64_t offset, int64_t /*part*/, int64_t /*channel*/) const {
    return parts[offset];
  }
  __device__ void Finish(int64_t channel, TwoSums<double> sums) const {
    summand.Finish(channel, sums);
  }

  Summand summand;
  const TwoSums<double>* parts;
};

// Adds up summand.Terms(offset, outer index, channel) over each channel, and gives the sums to
// summand.Finish(channel, sums). The call has the workspace of a GpuChannelPlan.
template <typename Summand>
void SumChannels(const CudaCall& call, const ChannelSplit& split, const Summand& summand) {
  if (split.channels == 0) return;
  auto* parts = reinterpret_cast<TwoSums<double>*>(call.workspace.data());
  const GpuChannelPlan plan(split);
  LaunchKernel(call, ChannelSumsKernel<Summand>, BlocksFor(plan.parts * plan.tiles, 1),
               kBlockThreads, plan, summand, parts);
  if (plan.parts == 1) return;
  GpuChannelPlan totals({.outer = plan.parts, .channels = plan.channels});
  totals.parts = 1;
  LaunchKernel(call, ChannelSumsKernel<ChannelParts<Summand>>, BlocksFor(totals.tiles, 1),
               kBlockThreads, totals, ChannelParts<Summand>{summand, parts}, parts);
}

}  // namespace tally::internal
