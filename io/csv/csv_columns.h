#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tally/io/csv/csv_sheet.h"

namespace tally::internal {

struct CsvColumn {
  std::vector<float> values;            // NaN where missing.
  std::vector<std::string> categories;  // What the values stand for. Empty for numbers.
};

// Turns a sheet's columns into numbers.
class CsvColumnReader {
 public:
  explicit CsvColumnReader(const CsvSheet& sheet);

  // Takes the column for numbers or for text, by what it holds.
  CsvColumn Read(size_t column) const;

  CsvColumn ReadText(size_t column) const;

  // As numbers if there are no `categories`.
  CsvColumn ReadAs(size_t column, std::vector<std::string> categories) const;

 private:
  std::vector<float> Numbers(size_t column) const;
  std::vector<float> Positions(size_t column, const std::vector<std::string>& categories) const;

  const CsvSheet& sheet_;
  std::vector<char> marks_;  // Each column's decimal mark, or 0 where no cell shows it.
};

}  // namespace tally::internal
