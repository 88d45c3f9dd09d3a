#include "tally/distributed/data_parallel_state.h"

#include "tally/base/guards.h"
#include "tally/distributed/broadcast.h"

namespace tally::internal {
namespace {

// `device` is that of the parameters so far.
Device CommonDevice(const std::vector<nn::NamedParameter>& members, std::optional<Device> device) {
  if (members.empty()) Reject("Replicate: the net has no parameters");
  for (const auto& [key, parameter] : members) {
    const std::optional<Device>& own = StateOf(parameter).device;
    if (!own) Reject("Replicate: ", key, " has no device yet: Initialize its net first");
    if (device && own != device) {
      Reject("Replicate: ", key, " is not on the device and Runtime of the others");
    }
    device = own;
  }
  return *device;
}

}  // namespace

Group& DataParallelState::Settled(std::string_view call) const {
  RejectWhileTracing(call);
  if (averager) averager->Settle();
  return channel->group;
}

void DataParallelState::Replicate(const std::vector<nn::NamedParameter>& members,
                                  std::source_location where) {
  Group& group = Settled("Replicate");
  const Device device =
      CommonDevice(members, averager ? std::optional(averager->device()) : std::nullopt);
  const Target& target = StateOf(device).target;
  group
      .Meet(Message("replicating ", members.size(), " arrays on ",
                    target.is_gpu ? "a GPU" : "the CPU"))
      .get();
  if constexpr (kWithCuda) {
    if (target.is_gpu && !channel->nccl && !StateOf(device).runtime.options.dry_run) {
      channel->nccl = ConnectNccl(group, target.index);
    }
  }
  if (!averager) averager.emplace(channel, device, options.bucket_bytes, where);
  for (const auto& [key, parameter] : members) {
    BroadcastParameter(group, parameter);
    if (StateOf(parameter).label.role == Role::kParameter) averager->Add(StateOf(parameter));
  }
}

void DataParallelState::Leave() const {
  Settled("Leaving the job").Leave();
  if constexpr (kWithCuda) {
    if (channel->nccl) DisconnectNccl(*channel->nccl);
  }
}

}  // namespace tally::internal
