#include "tally/base/message.h"

#include <array>
#include <charconv>
#include <locale>
#include <sstream>
#include <utility>

#include "absl/strings/str_format.h"
#include "tally/base/op_scope.h"

namespace tally::internal {

void MessagePart::WriteText(std::ostream& out, const void* text) {
  out << static_cast<const char*>(text);
}

std::string JoinParts(std::initializer_list<MessagePart> parts) {
  std::ostringstream out;
  out.exceptions(std::ios::badbit);  // Or a refusal of the heap would cut the text short.
  out.imbue(std::locale::classic());
  for (const MessagePart& part : parts) part.WriteTo(out);
  return std::move(out).str();
}

std::string WithPlace(const std::string& message) {
  const OpScope* scope = context.op;
  if (scope == nullptr || scope->op().empty()) return message;
  return Message(scope->label().Describe(scope->op()), ": ", message);
}

std::string Exactly(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

std::string FormatBytes(size_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  static constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.5; ++unit) value /= 1024;                 // More would print as 1024.
  const int decimals = int{value < 99.95} + int{value < 9.995};  // For three significant figures.
  return absl::StrFormat("%.*f %s", decimals, value, kUnits.at(unit));
}

}  // namespace tally::internal
