// A CSV file's text: how it is decoded and split, and what a cell spells.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tally/io/input_file.h"

namespace tally::internal {

// All of `file` as UTF-8, without a byte-order mark and with "\n" for every line end.
std::string ReadCsvText(InputFile& file);

struct CsvRecord {
  size_t line = 0;                 // Where it starts, from 1.
  std::vector<std::string> cells;  // Unquoted and trimmed.
  std::string_view flaw;           // What is wrong at the last cell, if anything.
};

// The first `limit` records that are not empty.
std::vector<CsvRecord> SplitCsv(std::string_view text, char separator, size_t limit);

// Without the spaces around it, no-break spaces, byte-order marks and DOS's end mark included.
std::string_view TrimCsvCell(std::string_view cell);

// What spellings of one word have in common: no case, no last period, no full-width letters, and
// Latin-1's accents apart from their letters.
std::string FoldCsvSpelling(std::string_view word);

// What the spellings of a column's name have in common: it is trimmed, then as FoldCsvSpelling.
std::string FoldCsvName(std::string_view name);

bool IsMissingCsvCell(std::string_view cell);

// The cell's value if the decimal mark is `mark`, a point or a comma. The other of the two, a
// space or an apostrophe may group thousands.
std::optional<double> ParseCsvNumber(std::string_view cell, char mark);

// With either mark.
bool IsCsvNumber(std::string_view cell);

// A number with a percent or currency sign.
bool IsCsvAmount(std::string_view cell);

}  // namespace tally::internal
