#include "tally/ops/channel_plan.h"

#include <algorithm>

namespace tally::internal {

ChannelSplit ChannelSplit::Of(const TensorSpec& spec) {
  const int64_t channels = spec.shape[1];
  if (spec.size() == 0) return {.channels = channels};
  const int64_t inner = channels == 1 ? 1 : spec.strides[1];
  return {.outer = spec.size() / (channels * inner), .channels = channels, .inner = inner};
}

GpuChannelPlan::GpuChannelPlan(const ChannelSplit& split)
    : ChannelSplit(split),
      teams(inner == 1 ? Teams::AlongColumns(outer, channels) : Teams::AlongRows(per_channel())),
      tiles(DivideUp(channels, teams.per_block())) {
  if (size() == 0) return;
  constexpr int64_t kTermsPerThread = 32;  // About the cost of the launch that adds up the parts.
  parts = std::min(DivideUp(per_channel(), teams.size * kTermsPerThread),
                   DivideUp(kMaxBlocks / 2, tiles));
}

}  // namespace tally::internal
