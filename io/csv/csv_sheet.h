#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tally/io/csv/csv_text.h"

namespace tally::internal {

// A file's header and rows, as text. Every row has a cell for each column, and there is a row.
class CsvSheet {
 public:
  // `known_name`, unless empty, is a column's name that tells the header from titles above it.
  CsvSheet(const std::filesystem::path& path, std::string_view known_name);

  char separator() const { return separator_; }
  const std::vector<std::string>& names() const { return header_.cells; }
  const std::vector<CsvRecord>& rows() const { return rows_; }

  // The one column called `name`. An exact match goes before one in another case.
  size_t Find(std::string_view name) const;

  template <typename... Parts>
  [[noreturn]] void Fail(const CsvRecord& row, size_t column, const Parts&... parts) const {
    const bool named = column < names().size() && !names()[column].empty();
    file_.Fail("line ", row.line, ", column ", column + 1,
               named ? " (" + names()[column] + "): " : ": ", parts...);
  }

 private:
  char FindSeparator(std::string_view text) const;
  void TakeHeader(std::string_view known_name);
  void CheckRows() const;

  InputFile file_;
  char separator_ = ',';
  CsvRecord header_;
  std::map<std::string, size_t, std::less<>> columns_;  // By exact name.
  std::multimap<std::string, size_t> folded_columns_;
  std::vector<CsvRecord> rows_;
};

}  // namespace tally::internal
