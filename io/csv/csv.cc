#include "tally/io/csv.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tally/io/csv/csv_sheet.h"
#include "tally/ops/creation.h"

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

// For two spellings of one word. In ASCII and in Latin-1's UTF-8, one bit holds a letter's case.
bool DifferOnlyInCsvCase(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](char x, char y) { return (x | 0x20) == (y | 0x20); });
}

// Sorted. Refuses two spellings of one thing. If `case_counts`, another case is another thing.
std::vector<std::string> CsvCategoriesIn(const CsvSheet& sheet, size_t column, bool case_counts) {
  std::set<std::string> distinct;
  std::map<std::string, const CsvRecord*> first_rows;
  for (const CsvRecord& row : sheet.rows()) {
    const std::string& cell = row.cells[column];
    if (IsMissingCsvCell(cell) || !distinct.insert(cell).second) continue;
    const CsvRecord* first = first_rows.emplace(CsvMeaningOf(cell), &row).first->second;
    if (first == &row) continue;
    const bool only_case = DifferOnlyInCsvCase(cell, first->cells[column]);
    if (only_case && case_counts) continue;
    sheet.Fail(row, column, '"', cell, "\" may be another spelling of \"", first->cells[column],
               "\" on line ", first->line, "; write them alike, or ",
               only_case ? "list the column under `text` to keep both" : "rename one");
  }
  return {distinct.begin(), distinct.end()};
}

struct CsvColumn {
  std::vector<float> values;            // NaN where missing.
  std::vector<std::string> categories;  // What the values stand for. Empty for numbers.
};

// Turns a sheet's columns into numbers.
class CsvColumnReader {
 public:
  explicit CsvColumnReader(const CsvSheet& sheet) : sheet_(sheet), marks_(sheet.names().size()) {
    for (size_t column = 0; column < marks_.size(); ++column) {
      marks_[column] = CsvMarkOf(sheet, column);
    }
    // A column that shows no mark follows the others, if they agree.
    const bool point = std::ranges::count(marks_, '.') > 0;
    const bool comma = std::ranges::count(marks_, ',') > 0;
    if (point != comma) std::ranges::fill(marks_, point ? '.' : ',');
  }

  // Takes the column for numbers or for text, by what it holds.
  CsvColumn Read(size_t column) const {
    if (!IsCsvTextColumn(sheet_, column)) return ReadAs(column, {});
    return ReadAs(column, CsvCategoriesIn(sheet_, column, /*case_counts=*/false));
  }

  CsvColumn ReadText(size_t column) const {
    return ReadAs(column, CsvCategoriesIn(sheet_, column, /*case_counts=*/true));
  }

  // As numbers if there are no `categories`.
  CsvColumn ReadAs(size_t column, std::vector<std::string> categories) const {
    return {categories.empty() ? Numbers(column) : Positions(column, categories),
            std::move(categories)};
  }

 private:
  std::vector<float> Numbers(size_t column) const {
    const char mark = marks_[column];
    std::vector<float> values;
    values.reserve(sheet_.rows().size());
    for (const CsvRecord& row : sheet_.rows()) {
      const std::string& cell = row.cells[column];
      if (IsMissingCsvCell(cell)) {
        values.push_back(kCsvMissing);
        continue;
      }
      const auto fail = [&](const char* cause) {
        sheet_.Fail(row, column, '"', cell, "\" ", cause);
      };
      const std::optional<double> value = ParseCsvNumber(cell, mark == 0 ? '.' : mark);
      if (!value) {
        if (IsCsvNumber(cell)) fail("has another decimal mark than the cells above it");
        if (IsCsvAmount(cell)) fail("has a percent or currency sign; save plain numbers");
        fail(
            "is not a number, in a column of numbers; correct it, write NA, or list the column "
            "under `text` or `ignore`");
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

  std::vector<float> Positions(size_t column, const std::vector<std::string>& categories) const {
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

  const CsvSheet& sheet_;
  std::vector<char> marks_;  // Each column's decimal mark, or 0 where no cell shows it.
};

std::set<size_t> CsvColumnsCalled(const CsvSheet& sheet, const std::vector<std::string>& names) {
  std::set<size_t> columns;
  for (const std::string& name : names) columns.insert(sheet.Find(name));
  return columns;
}

std::vector<std::string> CsvFeatureNames(const CsvSheet& sheet, std::optional<size_t> label,
                                         const std::vector<std::string>& ignore) {
  const std::set<size_t> ignored = CsvColumnsCalled(sheet, ignore);
  std::vector<std::string> names;
  for (size_t column = 0; column < sheet.names().size(); ++column) {
    const std::string& name = sheet.names()[column];
    if (column != label && !ignored.contains(column) && !name.empty()) names.push_back(name);
  }
  return names;
}

std::vector<std::string> CsvCategoriesOf(const io::Table& table, const std::string& column) {
  const auto found = table.categories.find(column);
  return found == table.categories.end() ? std::vector<std::string>() : found->second;
}

void RequireCsvLabels(const CsvSheet& sheet, size_t column, const std::vector<float>& labels) {
  for (size_t row = 0; row < labels.size(); ++row) {
    if (!std::isnan(labels[row])) continue;
    sheet.Fail(sheet.rows()[row], column,
               "the label is missing; set `skip_missing_labels` to leave such rows out");
  }
}

io::Table ReadCsvTable(const Device& device, const std::filesystem::path& path,
                       io::CsvOptions options, const Name& name) {
  const io::Table* like = options.like;
  const std::string label_name = std::move(options.label);
  const bool named_by_like = label_name.empty() && like != nullptr && !like->columns.empty();
  CsvSheet sheet(path, options.header, named_by_like ? like->columns.front() : label_name);
  std::optional<size_t> label;
  if (!label_name.empty()) label = sheet.Find(label_name);
  if (label && options.skip_missing_labels) sheet.DropRowsWithout(*label);
  const CsvColumnReader reader(sheet);
  const std::set<size_t> text = CsvColumnsCalled(sheet, options.text);
  const auto read = [&](size_t column) {
    return text.contains(column) ? reader.ReadText(column) : reader.Read(column);
  };

  io::Table table;
  table.columns = like != nullptr ? like->columns : CsvFeatureNames(sheet, label, options.ignore);
  const size_t width = table.columns.size();
  // The columns are looked up first, so that a file that lacks one fails before memory is taken.
  std::vector<size_t> sources(width);
  for (size_t i = 0; i < width; ++i) sources[i] = sheet.Find(table.columns[i]);
  std::vector<float> features(sheet.rows().size() * width);
  for (size_t i = 0; i < width; ++i) {
    const std::string& title = table.columns[i];
    const size_t source = sources[i];
    if (source == label) Reject("the label \"", title, "\" is a feature of `like`");
    CsvColumn column =
        like != nullptr ? reader.ReadAs(source, CsvCategoriesOf(*like, title)) : read(source);
    for (size_t row = 0; row < column.values.size(); ++row) {
      features[row * width + i] = column.values[row];
    }
    if (!column.categories.empty()) table.categories[title] = std::move(column.categories);
  }

  const std::string stem =
      name.text().empty() ? path.filename().string() : std::string(name.text().view());
  const auto rows = static_cast<int64_t>(sheet.rows().size());
  if (label) {
    CsvColumn column = like != nullptr && like->labels.defined()
                           ? reader.ReadAs(*label, like->classes)
                           : read(*label);
    RequireCsvLabels(sheet, *label, column.values);
    table.classes = std::move(column.categories);
    const Name labels_name(stem + ".labels", name.where());
    if (table.classes.empty()) {
      table.labels = FromVector(device, column.values, {rows}, labels_name);
    } else {
      const std::vector<int64_t> positions(column.values.begin(), column.values.end());
      table.labels = FromVector(device, positions, {rows}, labels_name);
    }
  }
  table.features = FromVector(device, features, {rows, static_cast<int64_t>(width)},
                              Name(stem + ".features", name.where()));
  return table;
}

}  // namespace
}  // namespace tally::internal

namespace tally::io {

Table LoadCsv(const Device& device, const std::filesystem::path& path, CsvOptions options,
              const Name& name) {
  return internal::ReadWithinMemory(
      path, [&] { return internal::ReadCsvTable(device, path, std::move(options), name); });
}

}  // namespace tally::io
