#include "tally/io/csv/csv_numbers.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <string>

#include "tally/io/csv/csv_records.h"

namespace tally::internal {
namespace {

// Removes the marks between thousands from the whole part, if they stand where they should.
void UngroupCsvNumber(std::string& text, char mark) {
  const size_t begin = text.find_first_not_of("+-");
  if (begin == std::string::npos || text[begin] == '0') return;
  const size_t first = text.find_first_not_of("0123456789", begin);
  if (first == std::string::npos || first == begin || first - begin > 3) return;
  const char group = text[first];
  if (group == mark || std::string_view(".,' ").find(group) == std::string_view::npos) return;

  std::string plain = text.substr(0, first);
  size_t at = first;
  for (; at < text.size() && text[at] == group; at += 4) {
    if (std::min(text.find_first_not_of("0123456789", at + 1), text.size()) != at + 4) return;
    plain.append(text, at + 1, 3);
  }
  if (at == text.size() || text[at] == mark) text = plain + text.substr(at);
}

}  // namespace

bool IsMissingCsvCell(std::string_view cell) {
  static constexpr auto kSpellings = std::to_array<std::string_view>(
      {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"});
  return std::ranges::find(kSpellings, cell) != kSpellings.end();
}

std::optional<double> ParseCsvNumber(std::string_view cell, char mark) {
  std::string text(cell);
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte >= 0x80; })) {
    absl::StrReplaceAll({{"\u2212", "-"}, {"\u00a0", " "}, {"\u202f", " "}, {"\u2019", "'"}},
                        &text);
  }
  UngroupCsvNumber(text, mark);
  if (text.find_first_not_of(std::string("0123456789+-eE") + mark) != std::string::npos) return {};
  std::ranges::replace(text, mark, '.');
  double value = 0;
  if (!absl::SimpleAtod(text, &value)) return {};
  return value;
}

bool IsCsvNumber(std::string_view cell) {
  return ParseCsvNumber(cell, '.') || ParseCsvNumber(cell, ',');
}

bool IsCsvAmount(std::string_view cell) {
  std::string text(cell);
  const int signs = absl::StrReplaceAll({{"%", ""}, {"$", ""}, {"€", ""}, {"£", ""}}, &text);
  return signs > 0 && IsCsvNumber(TrimCsvCell(text));
}

}  // namespace tally::internal
