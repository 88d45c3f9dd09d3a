#pragma once

#include <cstdint>

namespace tally::internal {

// The part of a training step that a thread is in. Only reports read this.
enum class Phase : uint8_t { kNone, kForward, kBackward, kUpdate };

}  // namespace tally::internal
