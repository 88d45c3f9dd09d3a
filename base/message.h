#pragma once

#include <cstddef>
#include <initializer_list>
#include <ostream>
#include <string>
#include <type_traits>

#include "tally/base/error.h"

namespace tally::internal {

// A reference to anything that can be streamed. It keeps the stream out of each of the hundreds of
// instances of Message, which are slow to compile otherwise.
class MessagePart {
 public:
  template <typename Value>
  explicit MessagePart(const Value& value) : value_(&value), write_(Write<Value>) {}
  explicit MessagePart(const char* text) : value_(text), write_(WriteText) {}

  void WriteTo(std::ostream& out) const { write_(out, value_); }

 private:
  template <typename Value>
  static void Write(std::ostream& out, const void* value) {
    out << *static_cast<const Value*>(value);
  }
  static void WriteText(std::ostream& out, const void* text);

  const void* value_;
  void (*write_)(std::ostream& out, const void* value);
};

std::string JoinParts(std::initializer_list<MessagePart> parts);

// Joins text, numbers, shapes and types, whatever the program's locale.
template <typename... Parts>
std::string Message(const Parts&... parts) {
  return JoinParts({MessagePart(parts)...});
}

// `message`, after the place of this thread's OpScope if that names an operator.
std::string WithPlace(const std::string& message);

// Throws `Exception` with the joined parts. Out of line, to keep checks cheap where they pass.
template <typename Exception = InvalidArgument, typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Reject(const Parts&... parts) {
  if constexpr (std::is_same_v<Exception, InvalidArgument>) {
    throw Exception(WithPlace(Message(parts...)));
  } else {
    throw Exception(Message(parts...));
  }
}

// The shortest text that reads back as `number`.
std::string Exactly(double number);

// "512 B", "1.50 KiB", "784 MiB".
std::string FormatBytes(size_t bytes);

}  // namespace tally::internal
