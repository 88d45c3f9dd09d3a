#include "tally/base/source_line.h"

#include <utility>

namespace tally::internal {

thread_local constinit const SourceLine* SourceLine::imposed_ = nullptr;

SourceLineGuard::SourceLineGuard(SourceLine line)
    : line_(line), previous_(std::exchange(SourceLine::imposed_, &line_)) {}

SourceLineGuard::~SourceLineGuard() { SourceLine::imposed_ = previous_; }

}  // namespace tally::internal
