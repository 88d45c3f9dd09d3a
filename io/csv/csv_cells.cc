// What one cell spells: a word, a number, or a missing value.

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <string>

#include "tally/io/csv/csv_sheet.h"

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

std::string_view TrimCsvCell(std::string_view cell) {
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : {" ", "\t", "\n", "\u00a0", "\u200b", "\ufeff", "\x1a"}) {
      while (cell.starts_with(space)) cell.remove_prefix(space.size());
      while (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

std::string FoldCsvSpelling(std::string_view word) {
  // For U+00E0 to U+00FF: the bare letter, and the second byte of its combining accent.
  constexpr std::string_view kLetters = "aaaaaa-ceeeeiiii-nooooo--uuuuy-y";
  constexpr std::array<uint8_t, 32> kAccents = {0x80, 0x81, 0x82, 0x83, 0x88, 0x8a, 0,    0xa7,
                                                0x80, 0x81, 0x82, 0x88, 0x80, 0x81, 0x82, 0x88,
                                                0,    0x83, 0x80, 0x81, 0x82, 0x83, 0x88, 0,
                                                0,    0x80, 0x81, 0x82, 0x88, 0x81, 0,    0x88};
  if (word.ends_with('.')) word.remove_suffix(1);
  std::string folded;
  while (!word.empty()) {
    const auto bits = [&](size_t i) { return word[i] & 0x3f; };
    size_t length = 1;
    if (word.size() >= 2 && word.starts_with('\xc3') && kAccents[bits(1) % 32] != 0) {
      folded += {kLetters[bits(1) % 32], '\xcc', static_cast<char>(kAccents[bits(1) % 32])};
      length = 2;
    } else if (word.size() >= 3 && (word.starts_with("\xef\xbc") || word.starts_with("\xef\xbd"))) {
      folded += absl::ascii_tolower(' ' + (bits(1) % 2) * 64 + bits(2));  // From full width.
      length = 3;
    } else {
      folded += absl::ascii_tolower(word.front());
    }
    word.remove_prefix(length);
  }
  return folded;
}

std::string FoldCsvName(std::string_view name) { return FoldCsvSpelling(TrimCsvCell(name)); }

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
  const auto belongs = [&](char c) {
    return absl::ascii_isdigit(c) || c == mark || c == '+' || c == '-' || c == 'e' || c == 'E';
  };
  if (!std::ranges::all_of(text, belongs)) return {};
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
