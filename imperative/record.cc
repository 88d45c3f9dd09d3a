#include "tally/imperative/record.h"

#include <utility>

#include "tally/base/context.h"

namespace tally::internal {

ModeGuard::ModeGuard(Mode mode)
    : previous_{std::exchange(context.recording, mode.recording),
                std::exchange(context.training, mode.training)} {}

ModeGuard::~ModeGuard() {
  context.recording = previous_.recording;
  context.training = previous_.training;
}

}  // namespace tally::internal
