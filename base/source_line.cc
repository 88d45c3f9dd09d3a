#include "tally/base/source_line.h"

#include <utility>

namespace tally::internal {
namespace {

thread_local const SourceLine* imposed_line = nullptr;

}  // namespace

SourceLine::SourceLine(std::source_location where) : file_(where.file_name()), line_(where.line()) {
  if (imposed_line != nullptr) *this = *imposed_line;
}

SourceLineGuard::SourceLineGuard(SourceLine line)
    : line_(line), previous_(std::exchange(imposed_line, &line_)) {}

SourceLineGuard::~SourceLineGuard() { imposed_line = previous_; }

}  // namespace tally::internal
