#include <algorithm>

#include "tally/distributed/broadcast.h"
#include "tally/distributed/data_parallel_state.h"
#include "tally/ops/views.h"

namespace tally::internal {

ShardedPass::ShardedPass(DataParallelState& state, int64_t batch_count,
                         const std::function<void()>& draw_order)
    : state_(state) {
  if (!state.averager) Reject("Shard: Replicate a net first");
  outer_share_ = state.averager->share();
  Group& group = state.Settled("Shard");
  RandomSource& random = StateOf(state.averager->device()).runtime.random;
  BroadcastRandomState(group, Message("beginning a pass of ", batch_count, " batches"), random);
  draw_order();
  // Far from the seeds that people choose. Rank 0 keeps its own, so a checkpoint holds all.
  RandomKey key = random.Peek();
  key.seed += static_cast<uint64_t>(group.rank()) << 40;
  random.Restore(key);
}

ShardedPass::~ShardedPass() { state_.averager->SetShare(outer_share_); }

void ShardedPass::KeepOwnRows(std::span<NDArray> batch) const {
  const Group& group = state_.channel->group;
  const int64_t rows = batch.front().shape()[0];
  const auto first_row_of = [&](int64_t rank) {
    return rank * (rows / group.size()) + std::min(rank, rows % group.size());
  };
  const int64_t begin = first_row_of(group.rank());
  const int64_t end = first_row_of(group.rank() + 1);
  state_.averager->SetShare(static_cast<double>(end - begin) / static_cast<double>(rows));
  if (begin == end) return;  // It must still make its calls, and layers may refuse an empty batch.
  for (NDArray& array : batch) array = Slice(array, 0, begin, end, array.name());
}

void ShardedPass::EndBatch(bool is_last) const {
  Group& group = state_.Settled("Shard");
  if (is_last) group.Meet("ending a pass").get();  // So none saves one that failed elsewhere.
}

}  // namespace tally::internal
