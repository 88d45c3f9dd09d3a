#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tally::internal {

struct CsvRecord {
  size_t line = 0;                 // Where it starts, from 1.
  std::vector<std::string> cells;  // Unquoted and trimmed.
  std::string_view flaw;           // What is wrong at the last cell, if anything.
};

// The first `limit` records that are not empty.
std::vector<CsvRecord> SplitCsv(std::string_view text, char separator, size_t limit);

// Without the spaces around it, no-break spaces, byte-order marks and DOS's end mark included.
std::string_view TrimCsvCell(std::string_view cell);

// What the spellings of a column's name have in common: it is trimmed, then as FoldCsvSpelling.
std::string FoldCsvName(std::string_view name);

}  // namespace tally::internal
