#include "command/sizes.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "tally/base/message.h"

namespace tally::command {
namespace {

constexpr double kMostBytes = 0x1p60;

struct Unit {
  const char* name;
  double bytes;
};

constexpr auto kUnits = std::to_array<Unit>({{"", 1},
                                             {"B", 1},
                                             {"KiB", 0x1p10},
                                             {"MiB", 0x1p20},
                                             {"GiB", 0x1p30},
                                             {"TiB", 0x1p40},
                                             {"kB", 1e3},
                                             {"MB", 1e6},
                                             {"GB", 1e9},
                                             {"TB", 1e12}});

struct Quantity {
  double number = 0;
  std::string unit;
};

std::optional<Quantity> ParseQuantity(std::string_view text) {
  double number = 0;
  const auto [unit, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  Quantity quantity{number, std::string(unit, text.end())};
  absl::StripAsciiWhitespace(&quantity.unit);
  return quantity;
}

std::optional<size_t> BytesOf(const std::optional<Quantity>& quantity) {
  if (!quantity) return std::nullopt;
  const auto* const unit = std::ranges::find_if(
      kUnits, [&](const Unit& one) { return absl::EqualsIgnoreCase(one.name, quantity->unit); });
  if (unit == kUnits.end()) return std::nullopt;
  const double bytes = quantity->number * unit->bytes;
  // A part of a byte means that a unit was forgotten.
  if (bytes > kMostBytes || (unit->bytes == 1 && bytes != std::floor(bytes))) return std::nullopt;
  return std::llround(bytes);
}

constexpr const char* kHowToWriteBytes =
    "a number with B, KiB, MiB, GiB, TiB, kB, MB, GB or TB, such as 1.5GiB";

}  // namespace

size_t ParseBytes(std::string_view option, std::string_view text) {
  const std::optional<size_t> bytes = BytesOf(ParseQuantity(text));
  if (!bytes) internal::Reject(option, " is \"", text, "\", but must be ", kHowToWriteBytes);
  return *bytes;
}

Tolerance::Tolerance(std::string_view text) {
  const std::optional<Quantity> quantity = ParseQuantity(text);
  if (quantity && quantity->unit == "%") {
    percent_ = quantity->number;
  } else if (const std::optional<size_t> bytes = BytesOf(quantity)) {
    bytes_ = *bytes;
  } else {
    internal::Reject("--tolerance is \"", text, "\", but must be a percentage, such as 1%, or ",
                     kHowToWriteBytes);
  }
}

size_t Tolerance::BytesFor(size_t old_peak) const {
  const double share = static_cast<double>(old_peak) * percent_ / 100;
  return bytes_ + static_cast<size_t>(std::min(share, kMostBytes));
}

}  // namespace tally::command
