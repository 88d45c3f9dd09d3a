#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/base/recycled.h"
#include "tally/imperative/operator.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

class GradientSlot;

using Arrays = SmallVector<NDArray, 3>;

// Unlike a braced list, this moves the handles that it can, so that temporaries stay unshared.
template <typename... Handles>
[[gnu::always_inline]] inline Arrays Pack(Handles&&... handles) {
  Arrays arrays;
  (arrays.push_back(std::forward<Handles>(handles)), ...);
  return arrays;
}

[[gnu::always_inline]] inline Specs SpecsOf(std::span<const NDArray> arrays) {
  Specs specs;
  for (const NDArray& array : arrays) specs.push_back(SpecOf(array));
  return specs;
}

// Whether no other handle, view or tape node can reach the memory of `array`, and no user owns it.
inline bool IsUnshared(const NDArray& array) {
  const std::shared_ptr<ArrayState>& state = SharedStateOf(array);
  return state.use_count() == 1 && state->buffer.use_count() == 1 && !state->buffer->is_borrowed();
}

// Whether `result` can be written over input `index` of `op`, which lies in a buffer of `bytes`, if
// nothing needs that buffer afterwards. Eager calls and the planner of graphs share this rule.
inline bool IsDonatable(const Operator& op, int index, const TensorSpec& input, size_t bytes,
                        const TensorSpec& result) {
  return op.MayOverwrite(index) && input.dtype == result.dtype && input.SameLayout(result) &&
         input.bytes() == bytes;
}

struct InvokeOptions {
  DeviceState* device = nullptr;  // Of the outputs, unless that is where the inputs are.
  Role role = Role::kActivation;

  // Arrays to write the outputs to, in place of new ones. The kernel must accept their layouts.
  std::span<const NDArray> targets;

  // Of new outputs that could be float32 or bfloat16. By default, that follows from the inputs.
  std::optional<DType> result_type = std::nullopt;
};

// An operator call that has been checked and has all its memory.
struct Call {
  const Operator& op;
  const Label& label;
  DeviceState& device;
  std::span<const NDArray> inputs;
  std::span<const NDArray> outputs;
  const std::shared_ptr<Buffer>& workspace;  // May be null.
  bool in_place;                             // Whether the outputs were given.
  int64_t cost;
};

// The tracer of a thread notes its calls, in place of Dispatch. Every tracer is one of these.
class CallRecorder : public Tracer {
 public:
  virtual void Record(const Call& call) = 0;

  // The array that stands for the gradient of a slot from outside the trace.
  virtual const NDArray& GradientOf(GradientSlot& slot) = 0;

  // An update has used that gradient.
  virtual void NoteConsumed(GradientSlot& slot) = 0;

  bool ran_backward = false;  // Whether a Backward of this trace has ended.

 protected:
  using Tracer::Tracer;
  ~CallRecorder() = default;
};

inline CallRecorder& CurrentRecorder() { return static_cast<CallRecorder&>(*context.tracer); }

// Runs the kernel at once if it is small and ready, else pushes it. Either way, a failure is
// reported through the outputs. The engine gets raw views, so it keeps no buffer alive.
void Dispatch(const Call& call);

// The one way that an operator runs: it checks, allocates and records on this thread, then hands
// the kernel to the engine. If it throws, nothing has changed. An input that nothing else holds may
// become the output.
Arrays Invoke(const Operator& op, Arrays inputs, const Name& name,
              const InvokeOptions& options = {});

// Invoke, for the usual case: returns the first output.
template <typename... Handles>
NDArray Apply(const Operator& op, const Name& name, Handles&&... inputs) {
  return std::move(Invoke(op, Pack(std::forward<Handles>(inputs)...), name).front());
}

// A new row-major array with the host's values, under the label of this thread's OpScope.
NDArray Uploaded(DeviceState& device, const TensorSpec& spec, const void* values);

// Overwrites a row-major array from the host's memory, which is free again on return.
void Upload(const NDArray& array, const void* values);

}  // namespace tally::internal
