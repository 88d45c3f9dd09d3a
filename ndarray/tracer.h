#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "tally/ndarray/array_state.h"

namespace tally::internal {

struct Call;
struct GradientSlot;

// While a thread has one, its new buffers are placeholders, and its operators are noted, not run.
class Tracer {
 public:
  virtual std::shared_ptr<Buffer> NewPlaceholder(std::shared_ptr<Pool> pool, size_t bytes,
                                                 const Label& label) = 0;
  virtual bool Made(const Placeholder& placeholder) const = 0;
  virtual void Record(const Call& call) = 0;
  virtual void WillChange(const std::shared_ptr<GradientSlot>& slot) = 0;

 protected:
  ~Tracer() = default;
};

inline thread_local constinit Tracer* current_tracer = nullptr;  // Set by TracerGuard alone.

inline Tracer* CurrentTracer() { return current_tracer; }

// Replaces this thread's tracer while it lives. With null, it suspends tracing.
class TracerGuard {
 public:
  [[nodiscard]] explicit TracerGuard(Tracer* tracer);
  ~TracerGuard();
  TracerGuard(const TracerGuard&) = delete;
  TracerGuard& operator=(const TracerGuard&) = delete;

 private:
  Tracer* previous_;
};

// For a call whose effect on the host a replay would not repeat.
void RejectWhileTracing(std::string_view call);

// Throws for a placeholder that has escaped from its trace.
void RequireInReach(const Placeholder& placeholder);

inline void RequireInReach(const ArrayState& array) {
  if (const Placeholder* placeholder = array.buffer->placeholder()) RequireInReach(*placeholder);
}

}  // namespace tally::internal
