#include "tally/distributed/averager.h"

#include <algorithm>
#include <string>
#include <utility>

#include "tally/base/guards.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/nn/core/block_tree.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/elementwise/arithmetic_op.h"

namespace tally::internal {
namespace {

void InvokeInPlace(const Operator& op, const Arrays& arrays) {
  Invoke(op, arrays, {}, {.targets = arrays});
}

NDArray PlaceOf(const Bucket::Member& member, const NDArray& memory) {
  return Alias(memory, SpecOf(member.gradient), member.offset);
}

}  // namespace

Averager::Averager(const std::shared_ptr<Channel>& channel, const Device& device,
                   size_t bucket_bytes, std::source_location where)
    : channel_(channel),
      device_(device),
      bucket_bytes_(bucket_bytes),
      where_(where),
      share_(1.0 / channel->group.size()),
      turn_(NewBuffer("turn", {}, 0)),
      share_array_(NewBuffer("share", {}, share_)) {
  StateOf(device_).runtime.backward_hook.Set(this);
}

Averager::~Averager() {
  const Override untraced(context.tracer, nullptr);
  StateOf(device_).runtime.backward_hook.Set(nullptr);
}

void Averager::Add(const ParameterState& parameter) {
  std::erase_if(parameters_, [&](const WeakParameter& known) {
    return known.expired() || known.lock().get() == &parameter;
  });
  parameters_.push_back(parameter.weak_from_this());
  generation_.Advance();
}

void Averager::SetShare(double share) {
  if (share == share_) return;
  const OpScope scope(LabelOf("share"));
  Invoke(FillOp(SpecOf(share_array_), share), {}, {}, {.targets = {&share_array_, 1}});
  share_ = share;
}

void Averager::Settle() const {
  if (interrupted_) {
    Reject<Error>("a Backward threw while gradients were being averaged, so the job cannot go on");
  }
  Scheduler& scheduler = StateOf(device_).runtime.scheduler;
  if (const auto failure = scheduler.WaitUntilUnused(StateOf(turn_).buffer->variable())) {
    std::rethrow_exception(failure);
  }
}

void Averager::Drive(NodeSpan nodes, absl::FunctionRef<void(NodeSpan)> propagate) {
  generation_.Guard();
  const std::vector<Bucket> buckets = PlanBuckets(parameters_, nodes, bucket_bytes_);
  if (buckets.empty()) return propagate(nodes);
  Settle();

  Arrays turn_and_memories = {turn_};
  for (size_t i = 0; i < buckets.size(); ++i) {
    turn_and_memories.push_back(MemoryFor(i, buckets[i].size));
  }
  size_t done = 0;
  for (size_t i = 0; i < buckets.size(); ++i) {
    propagate(nodes.subspan(done, buckets[i].ready_after - done));
    done = buckets[i].ready_after;
    interrupted_ = context.tracer == nullptr;  // A trace that throws has sent nothing.
    Send(buckets[i], turn_and_memories[i + 1]);
  }
  propagate(nodes.subspan(done));

  const OpScope scope(LabelOf("receive"));
  InvokeInPlace(FinishSumsOp(channel_), turn_and_memories);
  for (size_t i = 0; i < buckets.size(); ++i) {
    for (const Bucket::Member& member : buckets[i].members) {
      Invoke(CopyOp(DType::kFloat32), {PlaceOf(member, turn_and_memories[i + 1])}, {},
             {.targets = {&member.gradient, 1}});
    }
  }
  interrupted_ = false;
}

void Averager::Send(const Bucket& bucket, const NDArray& memory) {
  const OpScope scope(LabelOf("send"));
  for (const Bucket::Member& member : bucket.members) {
    const NDArray place = PlaceOf(member, memory);
    Invoke(MultiplyOp(), {member.gradient, BroadcastTo(share_array_, place.shape(), {})}, {},
           {.targets = {&place, 1}});
  }
  InvokeInPlace(StartSumOp(channel_, bucket.what), {turn_, memory});
}

NDArray Averager::MemoryFor(size_t bucket, int64_t size) {
  if (bucket == memories_.size()) {
    memories_.push_back(NewBuffer(Message("bucket", bucket), {size}, 0));
  } else if (memories_[bucket].shape()[0] < size) {
    memories_[bucket] = NewBuffer(Message("bucket", bucket), {size}, 0);
  }
  return Alias(memories_[bucket], TensorSpec::RowMajor(DType::kFloat32, {size}));
}

Label Averager::LabelOf(std::string_view name) const {
  return {.scope = SharedText::Static("data_parallel"),
          .name = SharedText(name),
          .role = Role::kWorkspace,
          .where = where_};
}

NDArray Averager::NewBuffer(std::string_view name, const Shape& shape, double value) const {
  const Override untraced(context.tracer, nullptr);
  const OpScope scope(LabelOf(name));
  return Filled(StateOf(device_), TensorSpec::RowMajor(DType::kFloat32, shape), value, {});
}

}  // namespace tally::internal
