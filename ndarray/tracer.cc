#include "tally/ndarray/tracer.h"

#include <utility>

#include "tally/base/message.h"

namespace tally::internal {

TracerGuard::TracerGuard(Tracer* tracer) : previous_(std::exchange(current_tracer, tracer)) {}

TracerGuard::~TracerGuard() { current_tracer = previous_; }

void RejectWhileTracing(std::string_view call) {
  if (current_tracer == nullptr) return;
  Reject(call, " inside a captured function would take effect only once; call it outside");
}

void RequireInReach(const Placeholder& placeholder) {
  if (current_tracer != nullptr && current_tracer->Made(placeholder)) return;
  Reject(placeholder.label.Path(), " was made while tracing, at ", placeholder.label.Source(),
         ", and has no values; return it from the captured function, or CopyFrom it into an ",
         "array that was made outside");
}

}  // namespace tally::internal
