// A CSV file as text: its records, what a cell spells, and its header and rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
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

// Visits the records that are not empty, but for the first `skip`, while `visit` returns true. Each
// is a copy, and the text before the next one is not read again.
void ScanCsv(std::string_view text, char separator, size_t skip,
             const std::function<bool(CsvRecord&)>& visit);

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
// The cells are packed into the file's own bytes, so a sheet takes little more memory than those.
class CsvSheet {
 public:
  struct Options {
    bool header = true;            // Without one, the columns are named by their positions.
    std::string_view known_name;   // If any, a name that tells the header from titles above it.
    std::string_view needed_name;  // If any, rows in which this column is missing are left out.
  };

  CsvSheet(const std::filesystem::path& path, const Options& options);

  char separator() const { return separator_; }
  const std::vector<std::string>& names() const { return header_.cells; }
  size_t rows() const { return rows_; }

  // Without the last columns if they have neither a header nor anything in them, as when each row
  // ends in a separator. They can still be asked for by name.
  size_t used_columns() const { return used_columns_; }

  std::string_view Cell(size_t row, size_t column) const;
  size_t LineOf(size_t row) const;

  // The one column called `name`. An exact match goes before one in another case.
  size_t Find(std::string_view name) const;

  template <typename... Parts>
  [[noreturn]] void Fail(size_t row, size_t column, const Parts&... parts) const {
    FailOnLine(LineOf(row), column, parts...);
  }

 private:
  struct RowLine {
    uint32_t row, line;
  };

  template <typename... Parts>
  [[noreturn]] void FailOnLine(size_t line, size_t column, const Parts&... parts) const {
    const bool named = column < names().size() && !names()[column].empty();
    file_.Fail("line ", line, ", column ", column + 1,
               named ? " (" + names()[column] + "): " : ": ", parts...);
  }

  char FindSeparator() const;
  // These two return the number of records before the first row.
  size_t TakeHeader(std::string_view known_name);
  size_t NumberColumns();
  void FindRowNumbers(size_t skip);
  void CheckRow(const CsvRecord& row, size_t first_size) const;
  void PackRows(size_t skip, std::optional<size_t> needed);

  InputFile file_;
  bool has_header_;
  std::string text_;  // The file's text, and then the rows' cells, each with a NUL after it.
  char separator_ = ',';
  CsvRecord header_;
  bool has_row_numbers_ = false;
  std::map<std::string, size_t, std::less<>> columns_;  // By exact name.
  std::multimap<std::string, size_t> folded_columns_;
  size_t rows_ = 0;
  size_t used_columns_ = 0;
  std::vector<uint32_t> offsets_;  // In `text_`, of every kCsvCellsPerOffset-th cell.
  std::deque<RowLine> lines_;      // Of the rows that are not one line below the row before.
};

}  // namespace tally::internal
