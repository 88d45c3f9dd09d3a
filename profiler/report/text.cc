#include "tally/profiler/report/formats.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"

namespace tally::internal {
namespace {

// A control character in a name would break the table, or command the terminal.
std::string Printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

size_t CodePoints(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

std::string AlignColumns(std::span<const TextRow> rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const TextRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], CodePoints(row[i]));
  }
  std::string text;
  for (const TextRow& row : rows) {
    text.append(Printable(row[0])).append(widths[0] - CodePoints(row[0]), ' ');
    for (size_t i = 1; i < row.size(); ++i) {
      text.append(2 + widths[i] - row[i].size(), ' ').append(row[i]);
    }
    text += '\n';
  }
  return text;
}

std::string JsonText(std::string_view text) {
  const std::string quoted = nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                                       nlohmann::json::error_handler_t::replace);
  return absl::StrReplaceAll(quoted, {{"<", "\\u003c"}});
}

std::string ValidUtf8(std::string_view text) { return nlohmann::json::parse(JsonText(text)); }

}  // namespace tally::internal
