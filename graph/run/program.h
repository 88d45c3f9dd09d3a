#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/graph/capture.h"
#include "tally/graph/fit/fit.h"
#include "tally/graph/plan/plan.h"
#include "tally/graph/run/stage.h"
#include "tally/imperative/invoke.h"
#include "tally/ndarray/array_state.h"
#include "tally/profiler/outside_pool.h"

namespace tally::internal {

// Whether `array` has all of a buffer to itself.
inline bool IsSoleOwner(const NDArray& array) {
  return IsUnshared(array) && StateOf(array).CoversBuffer();
}

// What all graphs of one function have in common.
struct GraphFamily {
  std::source_location where;  // Of the Capture or Hybridize.
  CaptureOptions options;

  // Training keeps values beside its arenas, so it must not take one of the size that inference
  // uses.
  std::atomic<size_t> arena_bytes = 0;
  std::atomic<size_t> recorded_arena_bytes = 0;
  std::atomic<size_t> backward_arena_bytes = 0;
};

// A graph, rewritten and planned for a device. It is immutable, and holds no arrays.
class Program : public std::enable_shared_from_this<Program> {
 public:
  // An array for each buffer of the plan, which begins where that buffer does.
  using Buffers = RecycledVector<NDArray>;

  struct Options {
    bool one_stage = false;
    bool updates_early = false;
    Room room;
  };

  static std::shared_ptr<const Program> Compile(Ir traced, DeviceState& device,
                                                const GraphFamily& family, const Options& options);

  Program(Planned planned, std::optional<Ir> traced, DeviceState& device);

  const PackedIr& ir() const { return ir_; }
  const Plan& plan() const { return plan_; }
  size_t HostBytes() const { return counted_.bytes(); }
  bool is_fitted() const { return !explanation_.empty(); }

  // Whether it fits `room`, and no quicker plan might.
  bool Suits(const Room& room) const {
    return room.Holds(need_bytes_) && !(is_fitted() && room.Holds(quicker_bytes_));
  }

  std::string Text() const { return explanation_ + Print(ir_.Unpack(), plan_); }

  // For the checking mode. Each is given with the arrays of its last inputs.
  void RequireSameAs(std::span<const NDArray> outside, const Program& fresh,
                     std::span<const NDArray> fresh_outside) const;

  // Whether it writes to memory that is among `inputs` twice, which it takes for two arrays. The
  // last `outside` of them are known to differ. Throws if one that it writes is read-only.
  bool WritesToAnAlias(const Buffers& inputs, size_t outside) const;

  // Throws OutOfMemory if the budget would stop a run halfway.
  void RequireRoom(DeviceState& device) const;

  // Runs or pushes each stage. `buffers` holds the inputs, and is left with at least what escapes.
  // The programs of one function ask for an arena of `shared_arena_bytes`, which is the size of the
  // largest that has run, so that the pool gives each the same chunk.
  // `make_results` is called before the last stage, so that nothing can fail after an update.
  void Run(DeviceState& device, Buffers& buffers, std::atomic<size_t>& shared_arena_bytes,
           absl::FunctionRef<void()> make_results) const;

  // The array, in `buffers` after a run, in which a result or a saved value lies.
  const NDArray& BufferOf(StorageId storage, const Buffers& buffers) const {
    return buffers[plan_.locations[storage].buffer];
  }
  NDArray Result(size_t index, const Buffers& buffers, SharedText name) const;

 private:
  // Only the checking mode keeps these.
  struct Versions {
    Ir traced;
    Ir rewritten;
  };

  std::vector<Stage> MakeStages(const Ir& ir, DeviceState& device) const;
  size_t CountBytes() const;
  void Acquire(DeviceState& device, const Plan::Stage& stage, size_t arena_bytes,
               Buffers& buffers) const;
  void AcquireShared(DeviceState& device, std::atomic<size_t>& shared_bytes,
                     Buffers& buffers) const;

  const std::optional<Versions> versions_;
  const size_t need_bytes_;
  const size_t quicker_bytes_;
  const std::string explanation_;
  const PackedIr ir_;
  const Plan plan_;
  const std::vector<Stage> stages_;
  const OutsidePool counted_;
  std::vector<Stage::BufferUse> input_uses_;
};

}  // namespace tally::internal
