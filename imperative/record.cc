#include "tally/imperative/record.h"

#include <utility>

namespace tally::internal {
namespace {

thread_local Mode current_mode;

}  // namespace

Mode CurrentMode() { return current_mode; }

ModeGuard::ModeGuard(Mode mode) : previous_(std::exchange(current_mode, mode)) {}

ModeGuard::~ModeGuard() { current_mode = previous_; }

}  // namespace tally::internal
