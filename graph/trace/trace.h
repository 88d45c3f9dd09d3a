#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "tally/graph/ir/builder.h"
#include "tally/imperative/autograd/gradient_slot.h"
#include "tally/imperative/invoke.h"

namespace tally::internal {

// A real array that a trace has used. A gradient is taken from its slot for each replay, so that a
// cached graph does not keep it alive.
struct OutsideInput {
  NDArray Get() const {
    if (!slot) return array;
    return used ? slot->gradient() : NDArray();
  }

  NDArray array;  // All of its buffer, as bytes.
  std::shared_ptr<GradientSlot> slot;
  bool consumed = false;  // Whether the slot gives up its memory with the replay.
  bool used = true;
};

// Not defined for a gradient.
std::vector<NDArray> ArraysOf(std::span<const OutsideInput> inputs);

// Turns this thread's calls into an Ir while it lives.
class Trace final : public CallRecorder {
 public:
  explicit Trace(uint64_t id = 0, bool keeps_gradients = true)
      : CallRecorder(id), keeps_gradients_(keeps_gradients) {}

  // The inputs must be declared before the first call. A real array that a call then uses becomes a
  // further one.
  void AddInput(const NDArray& array, Storage::Kind kind);

  // An input that is a placeholder with the layout of `spec`, gaps included.
  NDArray NewInput(DeviceState& device, const TensorSpec& spec, const Label& label,
                   Storage::Kind kind = Storage::Kind::kBorrowed);

  void Record(const Call& call) override;
  const NDArray& GradientOf(GradientSlot& slot) override;
  void NoteConsumed(GradientSlot& slot) override;
  void AddResult(const NDArray& array) { builder_.AddResult(Read(array)); }

  // Has the present contents of `array`'s buffer outlast the graph. False if they do already.
  bool Save(const NDArray& array);

  // The placeholders that something still holds, each as an array of bytes.
  std::vector<NDArray> HeldPlaceholders() const;

  const std::optional<Device>& device() const { return device_; }  // Empty if no array was seen.

  // The inputs that were not declared.
  std::vector<OutsideInput> outside() const;

  Ir Finish() { return std::move(builder_).Finish(); }

 private:
  struct Known {
    std::weak_ptr<Buffer> buffer;  // It also keeps another buffer from taking the address.
    bool saved = false;
  };

  struct Gradient {
    std::shared_ptr<GradientSlot> slot;
    NDArray array;
    bool consumed = false;
  };

  bool IsFromOutside(const Buffer& buffer) const {
    return buffer.placeholder() == nullptr || gradient_buffers_.contains(&buffer);
  }
  bool Keeps(const GradientSlot& slot) const {
    return keeps_gradients_ || slot.device().runtime.policy.holds_all_gradients;
  }
  StorageId StorageOf(const std::shared_ptr<Buffer>& buffer);
  StorageId StorageOf(const ArrayState& array);
  StorageView Read(const NDArray& array);

  const bool keeps_gradients_;
  IrBuilder builder_;
  std::optional<Device> device_;
  std::vector<Known> known_;  // By storage.
  std::unordered_map<const Buffer*, StorageId> storages_;
  std::vector<NDArray> outside_;
  std::unordered_map<const GradientSlot*, Gradient> gradients_;
  std::unordered_map<const Buffer*, const Gradient*> gradient_buffers_;
};

}  // namespace tally::internal
