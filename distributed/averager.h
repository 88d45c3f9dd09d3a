#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <source_location>
#include <vector>

#include "tally/distributed/buckets.h"
#include "tally/distributed/sum_ops.h"

namespace tally::internal {

// While it lives, each Backward of its device's Runtime averages gradients over the ranks.
class Averager final : BackwardDriver {
 public:
  Averager(const std::shared_ptr<Channel>& channel, const Device& device, size_t bucket_bytes,
           std::source_location where);
  ~Averager();
  Averager(const Averager&) = delete;
  Averager& operator=(const Averager&) = delete;

  const Device& device() const { return device_; }

  void Add(const ParameterState& parameter);

  // How much this rank counts. The shares of all ranks add up to one.
  double share() const { return share_; }
  void SetShare(double share);

  // Waits for the averages so far. Throws if one has failed, or was skipped after a failure.
  void Settle() const;

 private:
  void Drive(NodeSpan nodes, absl::FunctionRef<void(NodeSpan)> propagate) override;
  Label LabelOf(std::string_view name) const;
  NDArray NewBuffer(std::string_view name, const Shape& shape, double value) const;
  NDArray MemoryFor(size_t bucket, int64_t size);
  void Send(const Bucket& bucket, const NDArray& memory);

  const std::weak_ptr<Channel> channel_;
  const Device device_;
  const size_t bucket_bytes_;
  const std::source_location where_;
  std::vector<WeakParameter> parameters_;
  Generation generation_;  // It advances when a parameter is added.
  bool interrupted_ = false;
  double share_;

  // These last, and lie in no arena: a failure may skip the wait for a sum that is under way.
  const NDArray turn_;         // Orders the sums, and keeps the first failure among them.
  const NDArray share_array_;  // In memory, for replays to follow.
  std::vector<NDArray> memories_;
};

}  // namespace tally::internal
