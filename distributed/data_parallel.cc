#include "tally/distributed/data_parallel.h"

#include <algorithm>
#include <exception>
#include <iostream>
#include <optional>

#include "tally/distributed/averager.h"
#include "tally/distributed/broadcast.h"
#include "tally/ndarray/tracer.h"
#include "tally/nn/block_tree.h"
#include "tally/nn/parameter_state.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {

struct DataParallelState {
  // The group, once the sums that Backward has begun are ahead of whatever is asked of it next.
  Group& Settled(std::string_view call) const {
    RejectWhileTracing(call);
    if (averager) averager->Settle();
    return channel->group;
  }

  void Attach(const Device& device, std::source_location where) {
    const DeviceState& state = StateOf(device);
    if constexpr (kWithCuda) {
      if (state.target.is_gpu && !state.runtime.options.dry_run) {
        channel->nccl = ConnectNccl(channel->group, state.target.index);
      }
    }
    averager.emplace(channel, device, options.bucket_bytes, where);
  }

  void Leave() const {
    Settled("Leaving the job").Leave();
    if constexpr (kWithCuda) {
      if (channel->nccl) DisconnectNccl(*channel->nccl);
    }
  }

  DataParallelOptions options;
  int exceptions_at_start = std::uncaught_exceptions();
  std::optional<Averager> averager;  // From the first Replicate.
  std::shared_ptr<Channel> channel;  // Its thread ends first, as it may be using the buckets.
};

}  // namespace internal

DataParallel::DataParallel(DataParallelOptions options)
    : state_(std::make_unique<internal::DataParallelState>()) {
  if (!(options.timeout_seconds > 0)) {
    internal::Reject("timeout_seconds is ", options.timeout_seconds, ", but must be positive");
  }
  state_->options = options;
  state_->channel =
      std::make_shared<internal::Channel>(std::chrono::duration<double>(options.timeout_seconds));
}

DataParallel::~DataParallel() {
  if (std::uncaught_exceptions() > state_->exceptions_at_start) return;
  try {
    state_->Leave();
  } catch (const std::exception& error) {
    std::cerr << internal::Message("tally: the job has failed on rank ", rank(), ": ", error.what(),
                                   '\n');
  }
}

int DataParallel::rank() const { return state_->channel->group.rank(); }

int DataParallel::size() const { return state_->channel->group.size(); }

int DataParallel::local_rank() const { return state_->channel->group.local_rank(); }

void DataParallel::Replicate(nn::Block& net, std::source_location where) {
  internal::Group& group = state_->Settled("Replicate");
  const std::vector<nn::NamedParameter> members = internal::BlockTree::Members(net);
  if (members.empty()) internal::Reject("Replicate: the net has no parameters");
  std::optional<Device> device;
  if (state_->averager) device = state_->averager->device();
  for (const auto& [key, parameter] : members) {
    const std::optional<Device>& own = internal::StateOf(parameter).device;
    if (!own) internal::Reject("Replicate: ", key, " has no device yet: Initialize its net first");
    if (device && own != device) {
      internal::Reject("Replicate: ", key, " is not on the device and Runtime of the others");
    }
    device = own;
  }

  group
      .Meet(internal::Message("replicating a net of ", members.size(), " arrays on ",
                              internal::StateOf(*device).target.is_gpu ? "a GPU" : "the CPU"))
      .get();
  if (!state_->averager) state_->Attach(*device, where);
  for (const auto& [key, parameter] : members) internal::BroadcastParameter(group, parameter);
  for (const auto& [key, parameter] : net.Parameters()) state_->averager->Add(parameter);
}

double DataParallel::Average(double value) {
  internal::Group& group = state_->Settled("Average");
  value *= state_->averager ? state_->averager->share() : 1.0 / size();
  group.Sum("averaging a number", std::span(&value, 1)).get();
  return value;
}

void DataParallel::BeginPass(int64_t batch_count) {
  if (!state_->averager) internal::Reject("Shard: Replicate a net first");
  internal::BroadcastRandomState(state_->Settled("Shard"),
                                 internal::Message("beginning a pass of ", batch_count, " batches"),
                                 internal::StateOf(state_->averager->device()).runtime.random);
}

void DataParallel::KeepOwnRows(std::span<NDArray> batch) {
  const int64_t rows = batch.front().shape()[0];
  const auto first_row_of = [&](int64_t rank) {
    return rank * (rows / size()) + std::min(rank, rows % size());
  };
  const int64_t begin = first_row_of(rank());
  const int64_t end = first_row_of(rank() + 1);
  state_->averager->SetShare(static_cast<double>(end - begin) / static_cast<double>(rows));
  // A rank that is left without rows must still make its calls. It keeps all, and counts for
  // nothing.
  if (begin == end) return;
  for (NDArray& array : batch) array = Slice(array, 0, begin, end, array.name());
}

void DataParallel::EndBatch(bool is_last) {
  internal::Group& group = state_->Settled("Shard");
  if (!is_last) return;
  state_->averager->SetShare(1.0 / size());
  group.Meet("ending a pass").get();  // So nobody saves a pass that has failed on another rank.
}

}  // namespace tally
