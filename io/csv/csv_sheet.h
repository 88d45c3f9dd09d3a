// A CSV file as text: its records, what a cell spells, and its header and rows.
#pragma once

#include <cstddef>
#include <map>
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

// A file's header and rows, as text. Every row has a cell for each column, and there is a row.
class CsvSheet {
 public:
  // `known_name`, unless empty, is a column's name that tells the header from titles above it.
  // Without a header, the columns are named by their positions.
  CsvSheet(const std::filesystem::path& path, bool has_header, std::string_view known_name);

  char separator() const { return separator_; }
  const std::vector<std::string>& names() const { return header_.cells; }
  const std::vector<CsvRecord>& rows() const { return rows_; }

  // The one column called `name`. An exact match goes before one in another case.
  size_t Find(std::string_view name) const;

  // Removes the rows in which `column` is missing. Fails if that is all of them.
  void DropRowsWithout(size_t column);

  template <typename... Parts>
  [[noreturn]] void Fail(const CsvRecord& row, size_t column, const Parts&... parts) const {
    const bool named = column < names().size() && !names()[column].empty();
    file_.Fail("line ", row.line, ", column ", column + 1,
               named ? " (" + names()[column] + "): " : ": ", parts...);
  }

 private:
  char FindSeparator(std::string_view text) const;
  void TakeHeader(std::string_view known_name);
  void NumberColumns();
  void CheckRows() const;

  InputFile file_;
  bool has_header_;
  char separator_ = ',';
  CsvRecord header_;
  std::map<std::string, size_t, std::less<>> columns_;  // By exact name.
  std::multimap<std::string, size_t> folded_columns_;
  std::vector<CsvRecord> rows_;
};

}  // namespace tally::internal
