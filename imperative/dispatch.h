#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "tally/imperative/operator.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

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

  bool ran_backward = false;  // Whether a Backward of this trace has ended.

 protected:
  using Tracer::Tracer;
  ~CallRecorder() = default;
};

inline CallRecorder& CurrentRecorder() { return static_cast<CallRecorder&>(*context.tracer); }

// Runs the kernel at once if it is small and ready, else pushes it. Either way, a failure is
// reported through the outputs. The engine gets raw views, so it keeps no buffer alive.
void Dispatch(const Call& call);

}  // namespace tally::internal
