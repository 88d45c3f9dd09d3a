#include "tally/io/csv/csv_columns.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "tally/io/csv/csv_numbers.h"
#include "tally/io/csv/csv_text.h"

namespace tally::internal {
namespace {

constexpr float kCsvMissing = std::numeric_limits<float>::quiet_NaN();

// The decimal mark of the first cell that can be read with only one, or 0.
char CsvMarkOf(const CsvSheet& sheet, size_t column) {
  for (const CsvRecord& row : sheet.rows()) {
    const std::string& cell = row.cells[column];
    if (cell.find_first_of(".,") == std::string::npos) continue;
    const bool point = ParseCsvNumber(cell, '.').has_value();
    if (point != ParseCsvNumber(cell, ',').has_value()) return point ? '.' : ',';
  }
  return 0;
}

// What the spellings of a word, or of a number, have in common. Single letters keep their case.
std::string CsvMeaningOf(const std::string& cell) {
  if (!IsCsvNumber(cell)) return cell.size() == 1 ? cell : FoldCsvSpelling(cell);
  const size_t last = cell.find_last_not_of('0');
  const bool whole = last != std::string::npos && (cell[last] == '.' || cell[last] == ',') &&
                     cell.size() - last != sizeof "000";
  return whole ? cell.substr(0, last) : cell;
}

// Numbers among many copies of a word such as "unknown" are still numbers.
bool IsCsvTextColumn(const CsvSheet& sheet, size_t column) {
  std::vector<std::string_view> numbers;
  std::vector<std::string_view> words;
  for (const CsvRecord& row : sheet.rows()) {
    const std::string& cell = row.cells[column];
    if (IsMissingCsvCell(cell)) continue;
    (IsCsvNumber(cell) || IsCsvAmount(cell) ? numbers : words).emplace_back(cell);
  }
  const auto distinct = [](const std::vector<std::string_view>& cells) {
    return std::set(cells.begin(), cells.end()).size();
  };
  return words.size() > numbers.size() && distinct(words) >= distinct(numbers);
}

// Sorted. Refuses two spellings of one thing.
std::vector<std::string> CsvCategoriesIn(const CsvSheet& sheet, size_t column) {
  std::set<std::string> distinct;
  std::map<std::string, const CsvRecord*> first_rows;
  for (const CsvRecord& row : sheet.rows()) {
    const std::string& cell = row.cells[column];
    if (IsMissingCsvCell(cell) || !distinct.insert(cell).second) continue;
    const CsvRecord* first = first_rows.emplace(CsvMeaningOf(cell), &row).first->second;
    if (first != &row) {
      sheet.Fail(row, column, '"', cell, "\" may be another spelling of \"", first->cells[column],
                 "\" on line ", first->line, "; write them alike, or rename one");
    }
  }
  return {distinct.begin(), distinct.end()};
}

}  // namespace

CsvColumnReader::CsvColumnReader(const CsvSheet& sheet)
    : sheet_(sheet), marks_(sheet.names().size()) {
  for (size_t column = 0; column < marks_.size(); ++column) {
    marks_[column] = CsvMarkOf(sheet, column);
  }
  // A column that shows no mark follows the others, if they agree.
  const bool point = std::ranges::count(marks_, '.') > 0;
  const bool comma = std::ranges::count(marks_, ',') > 0;
  if (point != comma) std::ranges::fill(marks_, point ? '.' : ',');
}

CsvColumn CsvColumnReader::Read(size_t column) const {
  return IsCsvTextColumn(sheet_, column) ? ReadText(column) : ReadAs(column, {});
}

CsvColumn CsvColumnReader::ReadText(size_t column) const {
  return ReadAs(column, CsvCategoriesIn(sheet_, column));
}

CsvColumn CsvColumnReader::ReadAs(size_t column, std::vector<std::string> categories) const {
  return {categories.empty() ? Numbers(column) : Positions(column, categories),
          std::move(categories)};
}

std::vector<float> CsvColumnReader::Numbers(size_t column) const {
  const char mark = marks_[column];
  std::vector<float> values;
  values.reserve(sheet_.rows().size());
  for (const CsvRecord& row : sheet_.rows()) {
    const std::string& cell = row.cells[column];
    if (IsMissingCsvCell(cell)) {
      values.push_back(kCsvMissing);
      continue;
    }
    const auto fail = [&](const char* cause) { sheet_.Fail(row, column, '"', cell, "\" ", cause); };
    const std::optional<double> value = ParseCsvNumber(cell, mark == 0 ? '.' : mark);
    if (!value) {
      if (IsCsvNumber(cell)) fail("has another decimal mark than the cells above it");
      if (IsCsvAmount(cell)) fail("has a percent or currency sign; save plain numbers");
      fail(
          "is not a number, in a column of numbers; correct it, write NA, or list the column under "
          "`text` or `ignore`");
    }
    // Where commas separate cells, a point is a decimal point.
    const char* doubtful = sheet_.separator() == ',' ? "," : ".,";
    if (mark == 0 && cell.find_first_of(doubtful) != std::string::npos) {
      fail(
          "is ambiguous: its mark may set off decimals or thousands; save without grouping, or "
          "with another number of decimals");
    }
    values.push_back(static_cast<float>(*value));
    if (std::isinf(values.back())) fail("is too large for float32");
  }
  return values;
}

std::vector<float> CsvColumnReader::Positions(size_t column,
                                              const std::vector<std::string>& categories) const {
  std::map<std::string_view, size_t> positions;
  for (size_t i = 0; i < categories.size(); ++i) positions.emplace(categories[i], i);
  std::vector<float> values;
  values.reserve(sheet_.rows().size());
  for (const CsvRecord& row : sheet_.rows()) {
    const std::string& cell = row.cells[column];
    const auto found = positions.find(cell);
    if (found == positions.end() && !IsMissingCsvCell(cell)) {
      sheet_.Fail(row, column, '"', cell, "\" does not occur in the table given as `like`");
    }
    values.push_back(found == positions.end() ? kCsvMissing : static_cast<float>(found->second));
    if (values.back() >= 0x1p24F) sheet_.Fail(row, column, "too many categories for float32");
  }
  return values;
}

}  // namespace tally::internal
