#pragma once

#include <cstdint>
#include <source_location>

namespace tally::internal {

// The line of the user's program that a label names. That program need not be C++.
class SourceLine {
 public:
  SourceLine() = default;  // Unknown.

  // `file` must live as long as the program.
  SourceLine(const char* file, uint32_t line) : file_(file), line_(line) {}

  // `where`, unless this thread's context has a line of its own.
  SourceLine(std::source_location where);

  const char* file() const { return file_; }
  uint32_t line() const { return line_; }  // 0 if unknown.

 private:
  const char* file_ = "";
  uint32_t line_ = 0;
};

}  // namespace tally::internal
