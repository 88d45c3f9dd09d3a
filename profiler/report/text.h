// Puts names, which may hold any bytes, into tables and JSON.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tally::internal {

using TextRow = std::vector<std::string>;

// Aligns the first column, which may hold any UTF-8, to the left, and the others to the right.
std::string AlignColumns(std::span<const TextRow> rows);

// A JSON string, quotes included, that is also safe inside an HTML script element. Bytes that are
// not UTF-8 become U+FFFD.
std::string JsonText(std::string_view text);

// `text` with that same replacement, and nothing else changed.
std::string ValidUtf8(std::string_view text);

}  // namespace tally::internal
