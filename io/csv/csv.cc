#include "tally/io/csv.h"

#include <malloc.h>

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
constexpr size_t kCsvValuesWorthTrimming = size_t{1} << 18;

// The decimal mark of the first cell that can be read with only one, or 0.
char CsvMarkOf(const CsvSheet& sheet, size_t column) {
  for (size_t row = 0; row < sheet.rows(); ++row) {
    const std::string_view cell = sheet.Cell(row, column);
    if (cell.find_first_of(".,") == std::string::npos) continue;
    const bool point = ParseCsvNumber(cell, '.').has_value();
    if (point != ParseCsvNumber(cell, ',').has_value()) return point ? '.' : ',';
  }
  return 0;
}

// What the spellings of a word, or of a number, have in common. Single letters keep their case.
std::string CsvMeaningOf(std::string_view cell) {
  if (!IsCsvNumber(cell)) return cell.size() == 1 ? std::string(cell) : FoldCsvSpelling(cell);
  const size_t last = cell.find_last_not_of('0');
  const bool whole = last != std::string::npos && (cell[last] == '.' || cell[last] == ',') &&
                     cell.size() - last != sizeof "000";
  return std::string(whole ? cell.substr(0, last) : cell);
}

// Numbers among many copies of a word such as "unknown" are still numbers.
bool IsCsvTextColumn(const CsvSheet& sheet, size_t column) {
  const auto is_number = [](std::string_view cell) {
    return IsCsvNumber(cell) || IsCsvAmount(cell);
  };
  size_t numbers = 0;
  size_t words = 0;
  for (size_t row = 0; row < sheet.rows(); ++row) {
    const std::string_view cell = sheet.Cell(row, column);
    if (!IsMissingCsvCell(cell)) ++(is_number(cell) ? numbers : words);
    if (2 * numbers >= sheet.rows()) return false;
  }
  if (words <= numbers || numbers == 0) return words > numbers;

  std::set<std::string_view> distinct;
  for (size_t row = 0; row < sheet.rows(); ++row) {
    const std::string_view cell = sheet.Cell(row, column);
    if (!IsMissingCsvCell(cell)) distinct.insert(cell);
  }
  return std::ssize(distinct) >= 2 * std::ranges::count_if(distinct, is_number);
}

// For two spellings of one word. In ASCII and in Latin-1's UTF-8, one bit holds a letter's case.
bool DifferOnlyInCsvCase(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](char x, char y) { return (x | 0x20) == (y | 0x20); });
}

// Sorted. Refuses two spellings of one thing. If `case_counts`, another case is another thing.
std::vector<std::string> CsvCategoriesIn(const CsvSheet& sheet, size_t column, bool case_counts) {
  std::set<std::string_view> distinct;
  std::map<std::string, size_t> first_rows;
  for (size_t row = 0; row < sheet.rows(); ++row) {
    const std::string_view cell = sheet.Cell(row, column);
    if (IsMissingCsvCell(cell) || !distinct.insert(cell).second) continue;
    const size_t first = first_rows.emplace(CsvMeaningOf(cell), row).first->second;
    if (first == row) continue;
    const bool only_case = DifferOnlyInCsvCase(cell, sheet.Cell(first, column));
    if (only_case && case_counts) continue;
    sheet.Fail(row, column, '"', cell, "\" may be another spelling of \"",
               sheet.Cell(first, column), "\" on line ", sheet.LineOf(first),
               "; write them alike, or ",
               only_case ? "list the column under `text` to keep both" : "rename one");
  }
  return {distinct.begin(), distinct.end()};
}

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

  // Puts a value for each row, or NaN, at every `stride`-th place of `out`: the cell's position in
  // `categories`, or its number if there are none.
  void Write(size_t column, const std::vector<std::string>& categories, float* out,
             size_t stride) const {
    if (categories.empty()) {
      WriteNumbers(column, out, stride);
    } else {
      WritePositions(column, categories, out, stride);
    }
  }

 private:
  void WriteNumbers(size_t column, float* out, size_t stride) const {
    const char mark = marks_[column];
    for (size_t row = 0; row < sheet_.rows(); ++row) {
      const std::string_view cell = sheet_.Cell(row, column);
      if (IsMissingCsvCell(cell)) {
        out[row * stride] = kCsvMissing;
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
      out[row * stride] = static_cast<float>(*value);
      if (std::isinf(out[row * stride])) fail("is too large for float32");
    }
  }

  void WritePositions(size_t column, const std::vector<std::string>& categories, float* out,
                      size_t stride) const {
    std::map<std::string_view, size_t> positions;
    for (size_t i = 0; i < categories.size(); ++i) positions.emplace(categories[i], i);
    for (size_t row = 0; row < sheet_.rows(); ++row) {
      const std::string_view cell = sheet_.Cell(row, column);
      const auto found = positions.find(cell);
      if (found == positions.end() && !IsMissingCsvCell(cell)) {
        sheet_.Fail(row, column, '"', cell, "\" does not occur in the table given as `like`");
      }
      out[row * stride] =
          found == positions.end() ? kCsvMissing : static_cast<float>(found->second);
      if (out[row * stride] >= 0x1p24F) sheet_.Fail(row, column, "too many categories for float32");
    }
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
  for (size_t column = 0; column < sheet.used_columns(); ++column) {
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
    sheet.Fail(row, column,
               "the label is missing; set `skip_missing_labels` to leave such rows out");
  }
}

// A table whose arrays are still on the host.
struct CsvValues {
  io::Table table;
  size_t rows = 0;
  std::vector<float> features, labels;
};

CsvValues ReadCsvValues(const std::filesystem::path& path, io::CsvOptions options) {
  const io::Table* like = options.like;
  const std::string label_name = std::move(options.label);
  const bool named_by_like = label_name.empty() && like != nullptr && !like->columns.empty();
  const CsvSheet sheet(
      path, {.header = options.header,
             .known_name = named_by_like ? like->columns.front() : label_name,
             .needed_name = options.skip_missing_labels ? label_name : std::string_view()});
  std::optional<size_t> label;
  if (!label_name.empty()) label = sheet.Find(label_name);
  const std::set<size_t> text = CsvColumnsCalled(sheet, options.text);
  const auto categories_in = [&](size_t column) {
    const bool listed = text.contains(column);
    if (!listed && !IsCsvTextColumn(sheet, column)) return std::vector<std::string>();
    return CsvCategoriesIn(sheet, column, /*case_counts=*/listed);
  };

  CsvValues values;
  values.rows = sheet.rows();
  io::Table& table = values.table;
  table.columns = like != nullptr ? like->columns : CsvFeatureNames(sheet, label, options.ignore);
  const size_t width = table.columns.size();
  // The columns are looked up first, so that a file that lacks one fails before memory is taken.
  std::vector<size_t> sources(width);
  for (size_t i = 0; i < width; ++i) sources[i] = sheet.Find(table.columns[i]);
  values.features.resize(sheet.rows() * width);
  const CsvColumnReader reader(sheet);
  for (size_t i = 0; i < width; ++i) {
    const std::string& title = table.columns[i];
    const size_t source = sources[i];
    if (source == label) Reject("the label \"", title, "\" is a feature of `like`");
    std::vector<std::string> categories =
        like != nullptr ? CsvCategoriesOf(*like, title) : categories_in(source);
    reader.Write(source, categories, &values.features[i], width);
    if (!categories.empty()) table.categories[title] = std::move(categories);
  }
  if (label) {
    table.classes =
        like != nullptr && like->labels.defined() ? like->classes : categories_in(*label);
    values.labels.resize(sheet.rows());
    reader.Write(*label, table.classes, values.labels.data(), 1);
    RequireCsvLabels(sheet, *label, values.labels);
  }
  return values;
}

io::Table ReadCsvTable(const Device& device, const std::filesystem::path& path,
                       io::CsvOptions options, const Name& name) {
  CsvValues values = ReadCsvValues(path, std::move(options));
  // The file's text is freed by now, but malloc may keep its pages, which arrays do not reuse.
  if (values.features.size() + values.labels.size() >= kCsvValuesWorthTrimming) malloc_trim(0);
  io::Table table = std::move(values.table);
  const std::string stem =
      name.text().empty() ? path.filename().string() : std::string(name.text().view());
  const auto rows = static_cast<int64_t>(values.rows);
  if (!values.labels.empty()) {
    const Name labels_name(stem + ".labels", name.where());
    if (table.classes.empty()) {
      table.labels = FromVector(device, values.labels, {rows}, labels_name);
    } else {
      const std::vector<int64_t> positions(values.labels.begin(), values.labels.end());
      values.labels = std::vector<float>();
      table.labels = FromVector(device, positions, {rows}, labels_name);
    }
  }
  table.features = FromVector(device, values.features, {rows, std::ssize(table.columns)},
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
