#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/ndarray/tracer.h"

namespace tally::internal {

// One buffer of a trace.
struct Value {
  size_t bytes = 0;
  Label label;
  NDArray external;  // Its bytes, if it is real memory: a parameter, a state, a constant.
};

struct ValueView {
  int value = 0;
  size_t offset = 0;
  TensorSpec spec;

  bool operator==(const ValueView&) const = default;
};

struct TracedCall {
  std::shared_ptr<const Operator> op;
  Label label;
  std::vector<ValueView> inputs;
  std::vector<ValueView> outputs;
  std::optional<ValueView> workspace;
  bool guarded = false;
  int64_t cost = 0;
  std::vector<Label> fused;  // Of the other nodes whose work it does.
};

// What a traced Backward, Step or ZeroGrad left in a slot.
struct SlotChange {
  std::shared_ptr<GradientSlot> slot;
  GradientSlot::Status before;
  GradientSlot::Status status;
  bool reached = false;
};

// Notes this thread's calls while it lives. Nothing has run when it ends, so it puts every gradient
// slot, and the history of every real array, back as it was.
class Trace final : public Tracer {
 public:
  Trace() = default;
  ~Trace();

  std::shared_ptr<Buffer> NewPlaceholder(std::shared_ptr<Pool> pool, size_t bytes,
                                         const Label& label) override;
  bool Made(const Placeholder& placeholder) const override;
  void Record(const Call& call) override;
  void WillChange(const std::shared_ptr<GradientSlot>& slot) override;

  // A placeholder with the layout of `spec`, gaps included.
  NDArray NewArgument(DeviceState& device, const TensorSpec& spec, const Label& label);

  ValueView ViewOf(const NDArray& array);

  // The calls since the last time that this was called.
  std::vector<TracedCall> TakeCalls() { return std::exchange(calls_, {}); }

  const std::vector<Value>& values() const { return values_; }
  DeviceState* device() const { return device_; }  // Null if no array was seen.

  // For each value, whether an array or the tape still holds it.
  std::vector<bool> Held() const;

  std::vector<SlotChange> SlotChanges() const;

 private:
  struct SlotBefore {
    std::shared_ptr<GradientSlot> slot;
    GradientSlot::Status status;
    uint64_t reached_at;
  };

  struct HistoryBefore {
    std::weak_ptr<ArrayState> array;
    TapeLink link;
    uint64_t linked_version;
  };

  int ValueOf(const std::shared_ptr<Buffer>& buffer, DeviceState& device, const SharedText& name);

  std::shared_ptr<const void> identity_ = std::make_shared<char>();
  DeviceState* device_ = nullptr;
  std::vector<Value> values_;
  std::vector<std::weak_ptr<Buffer>> buffers_;  // By value.
  absl::flat_hash_map<const Buffer*, int> externals_;
  std::vector<TracedCall> calls_;
  absl::flat_hash_map<const GradientSlot*, SlotBefore> slots_;
  std::vector<HistoryBefore> histories_;
  TracerGuard guard_{this};
};

// `buffer` as an array of bytes.
NDArray BytesOf(DeviceState& device, std::shared_ptr<Buffer> buffer, SharedText name);

}  // namespace tally::internal
