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

  // `where`, unless this thread has a SourceLineGuard.
  SourceLine(std::source_location where)
      : SourceLine(imposed_ != nullptr ? *imposed_ : SourceLine(where.file_name(), where.line())) {}

  const char* file() const { return file_; }
  uint32_t line() const { return line_; }  // 0 if unknown.

 private:
  friend class SourceLineGuard;

  static thread_local constinit const SourceLine* imposed_;

  const char* file_ = "";
  uint32_t line_ = 0;
};

// While one lives, the labels that this thread makes name `line`. A binding for another language
// holds one, since its own C++ lines would tell the user nothing.
class SourceLineGuard {
 public:
  [[nodiscard]] explicit SourceLineGuard(SourceLine line);
  ~SourceLineGuard();
  SourceLineGuard(const SourceLineGuard&) = delete;
  SourceLineGuard& operator=(const SourceLineGuard&) = delete;

 private:
  SourceLine line_;
  const SourceLine* previous_;
};

}  // namespace tally::internal
