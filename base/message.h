#pragma once

#include <cstddef>
#include <sstream>
#include <string>

#include "tally/base/error.h"

namespace tally::internal {

// Joins anything that can be streamed: text, numbers, shapes, types.
template <typename... Parts>
std::string Message(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return std::move(out).str();
}

// Throws `Exception` with the joined parts. Out of line, to keep checks cheap where they pass.
template <typename Exception = InvalidArgument, typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Reject(const Parts&... parts) {
  throw Exception(Message(parts...));
}

// The shortest text that reads back as `number`.
std::string Exactly(double number);

// "512 B", "1.5 KiB", "784.0 MiB".
std::string FormatBytes(size_t bytes);

}  // namespace tally::internal
