#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "tally/base/guards.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

// Where Backward leaves the gradient of a parameter, or of an array with AttachGrad. The gradient
// takes memory from its first use. Several threads may ask for it at once.
class GradientSlot : public std::enable_shared_from_this<GradientSlot> {
 public:
  GradientSlot(DeviceState& device, const TensorSpec& spec, Label label);

  // For the stand-in of a traced argument. Backward refuses it if `gradient` is not defined.
  GradientSlot(DeviceState& device, NDArray gradient);

  DeviceState& device() const { return StateOf(device_); }
  const TensorSpec& spec() const { return spec_; }
  const Label& label() const { return label_; }
  void Relabel(const Label& label);

  // Whether it belongs to a trace, and so has a placeholder for a gradient, or none.
  bool is_traced() const { return is_traced_; }

  // Makes it, as zeros, if it has no memory.
  const NDArray& gradient();

  // Null while the slot holds no memory.
  const NDArray* held() const { return is_held_ ? &gradient_ : nullptr; }

  // Whether it has memory, if only because a handle from before Release keeps that.
  bool HasMemory() const { return is_held_ || !released_.expired(); }

  // The memory goes with the last handle to it. Until then, gradient() gives the same again.
  void Release();

  // Forgets the memory even if a handle keeps it, because a graph has a temporary in its place.
  void Forget();

  // A placeholder that counts as this gradient, for a trace in which it need not have memory.
  NDArray MakePlaceholder() const;

  // Discards what it holds: an optimizer skips it until something writes to it.
  void Zero();

  void Complete() {
    fresh.Set(true);
    incomplete.Set(false);
    dropped.Set(false);
    written_->Set(true);
  }

  bool IsZeroed() const { return !written_->Get(); }

  // Whether the next Step of an optimizer would use it.
  bool AwaitsUpdate() const { return fresh.Get() && !IsZeroed(); }

  Guarded<bool> fresh;       // Whether a Backward has reached it since an optimizer did.
  Guarded<bool> incomplete;  // Whether a Backward threw, and may have written a part of it.
  Guarded<bool> dropped;     // Whether a graph that keeps no gradients has consumed it.
  uint64_t reached_at = 0;   // The tape's clock at the last Backward that led here.
  bool of_parameter = false;

 private:
  void Acquire();

  const Device device_;
  const TensorSpec spec_;
  Label label_;
  const bool is_traced_ = false;
  const std::shared_ptr<Guarded<bool>> written_ = std::make_shared<Guarded<bool>>();  // Since Zero.

  std::mutex mutex_;
  std::atomic<bool> is_held_ = false;
  NDArray gradient_;
  std::weak_ptr<Buffer> released_;
};

}  // namespace tally::internal
