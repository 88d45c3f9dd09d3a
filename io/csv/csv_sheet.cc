#include "tally/io/csv/csv_sheet.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <span>
#include <utility>

namespace tally::internal {
namespace {

constexpr size_t kCsvSampleRecords = 200;

struct CsvWidth {
  size_t cells = 1;
  size_t records = 0;
};

// The most common width among the records that a separator splits.
CsvWidth UsualCsvWidth(std::span<const CsvRecord> records) {
  std::map<size_t, size_t> counts;
  for (const CsvRecord& record : records) {
    if (record.flaw.empty() && record.cells.size() > 1) ++counts[record.cells.size()];
  }
  CsvWidth usual;
  for (const auto& [cells, count] : counts) {
    if (count >= usual.records) usual = {cells, count};
  }
  return usual;
}

bool HasCsvNumber(const CsvRecord& record) {
  return std::ranges::any_of(record.cells, IsCsvNumber);
}

// Spreadsheets pad a title with empty cells.
bool IsCsvTitle(const CsvRecord& record) {
  return std::all_of(record.cells.begin() + 1, record.cells.end(),
                     [](const std::string& cell) { return cell.empty(); });
}

// For a file none of whose names is known. A short row of several cells is a title only if names
// above numbers follow: otherwise it may be a header that lacks a name.
size_t GuessCsvHeader(std::span<const CsvRecord> records, size_t width) {
  const auto first = std::ranges::find_if_not(records, IsCsvTitle);
  if (first == records.end()) return 0;
  const auto full = std::find_if(first, records.end(),
                                 [&](const CsvRecord& row) { return row.cells.size() >= width; });
  const bool names_above_numbers = records.end() - full > 1 && !HasCsvNumber(full[0]) &&
                                   HasCsvNumber(full[1]) &&
                                   std::ranges::none_of(full->cells, IsMissingCsvCell);
  return (names_above_numbers ? full : first) - records.begin();
}

// pandas and R put row numbers first, under no name.
bool StartsWithCsvRowNumbers(std::span<const CsvRecord> rows) {
  size_t number = rows.front().cells.front() == "0" ? 0 : 1;
  return std::ranges::all_of(
      rows, [&](const CsvRecord& row) { return row.cells.front() == std::to_string(number++); });
}

// Whether the header has no cell above the row numbers. One row is no count, and rows that only end
// in a separator have no more values than there are names.
bool OmitsCsvRowNumberCell(const CsvRecord& header, std::span<const CsvRecord> rows) {
  if (rows.size() < 2 || rows.front().cells.size() <= header.cells.size()) return false;
  size_t names = header.cells.size();
  while (header.cells[names - 1].empty()) --names;
  return StartsWithCsvRowNumbers(rows) && std::ranges::any_of(rows, [&](const CsvRecord& row) {
           return row.cells.size() > names && !row.cells[names].empty();
         });
}

}  // namespace

CsvSheet::CsvSheet(const std::filesystem::path& path, bool has_header, std::string_view known_name)
    : file_(path), has_header_(has_header) {
  const std::string text = ReadCsvText(file_);
  separator_ = FindSeparator(text);
  rows_ = SplitCsv(text, separator_, text.size());
  // Excel's first line that states the separator is not a row.
  if (!has_header && text.starts_with(std::string("sep=") + separator_ + '\n')) {
    rows_.erase(rows_.begin());
  }
  if (rows_.empty()) file_.Fail("it has no header and no rows");
  if (has_header) {
    TakeHeader(known_name);
  } else {
    NumberColumns();
  }
  CheckRows();
}

size_t CsvSheet::Find(std::string_view name) const {
  if (const auto exact = columns_.find(name); exact != columns_.end()) return exact->second;
  const auto [first, last] = folded_columns_.equal_range(FoldCsvName(name));
  if (std::distance(first, last) != 1) {
    const bool position = has_header_ && std::ranges::all_of(name, absl::ascii_isdigit);
    file_.Fail("line ", header_.line, first == last ? ": no column is" : ": several columns are",
               " called \"", name, "\"; the columns are ", absl::StrJoin(names(), ", "),
               position ? "; if the file has no header, set `header = false`" : "");
  }
  return first->second;
}

void CsvSheet::DropRowsWithout(size_t column) {
  const auto lacks = [&](const CsvRecord& row) { return IsMissingCsvCell(row.cells[column]); };
  if (std::ranges::all_of(rows_, lacks)) Fail(rows_.front(), column, "it is missing in every row");
  std::erase_if(rows_, lacks);
}

char CsvSheet::FindSeparator(std::string_view text) const {
  char best = ',';
  size_t most = 0;
  for (const char separator : {'\t', ';', ','}) {
    const std::vector<CsvRecord> sample = SplitCsv(text, separator, kCsvSampleRecords);
    const size_t fitting = UsualCsvWidth(sample).records;
    if (fitting > most) {
      best = separator;
      most = fitting;
    } else if (fitting == most && most > 0) {
      // Decimal commas split rows evenly too, but then the other separator leaves numbers.
      const std::vector<CsvRecord> rival = SplitCsv(text, best, kCsvSampleRecords);
      if (separator == ',' && HasCsvNumber(rival.back())) continue;
      file_.Fail("line ", sample.back().line, ": both '", best, "' and '", separator,
                 "' could separate the cells; put text in quotes");
    }
  }
  return best;
}

void CsvSheet::TakeHeader(std::string_view known_name) {
  const auto sample = std::span(rows_).first(std::min(rows_.size(), kCsvSampleRecords));
  const size_t width = UsualCsvWidth(sample).cells;
  const std::string folded = FoldCsvName(known_name);
  const auto has_name = [&](const CsvRecord& row) {
    return !known_name.empty() && (width == 1 || !IsCsvTitle(row)) &&
           std::ranges::any_of(row.cells, [&](auto& cell) { return FoldCsvName(cell) == folded; });
  };
  const auto named = std::ranges::find_if(sample, has_name);
  // The guess goes first, because a title may have the name too.
  size_t index = GuessCsvHeader(sample, width);
  // Below a full row with numbers, a name such as "4" is a value in a file that has no header.
  const bool is_value = IsCsvNumber(known_name) && !has_name(sample[index]) &&
                        sample[index].cells.size() >= width && HasCsvNumber(sample[index]);
  const bool known = named != sample.end() && !is_value;
  if (known && (width == 1 || !has_name(sample[index]))) index = named - sample.begin();
  header_ = std::move(rows_[index]);
  rows_.erase(rows_.begin(), rows_.begin() + index + 1);

  if (!header_.flaw.empty()) Fail(header_, names().size() - 1, header_.flaw);
  if (OmitsCsvRowNumberCell(header_, rows_)) header_.cells.emplace(header_.cells.begin());
  while (names().back().empty()) header_.cells.pop_back();
  for (size_t column = 0; column < names().size(); ++column) {
    const std::string& name = names()[column];
    if (!known && IsCsvNumber(name)) {
      Fail(header_, column,
           "a number stands for a name; the file needs a header, or set `header = false`");
    }
    if (!name.empty() && !columns_.emplace(name, column).second) {
      Fail(header_, column,
           "the name is used twice; rename one, or set `header = false` if these are values");
    }
    folded_columns_.emplace(FoldCsvName(name), column);
  }
  if (rows_.empty()) file_.Fail("line ", header_.line, ": no rows follow the header");
}

void CsvSheet::NumberColumns() {
  header_.line = rows_.front().line;
  for (size_t column = 0; column < rows_.front().cells.size(); ++column) {
    header_.cells.push_back(std::to_string(column));
    columns_.emplace(names().back(), column);
    folded_columns_.emplace(names().back(), column);
  }
}

void CsvSheet::CheckRows() const {
  const size_t width = names().size();
  const size_t first_column = StartsWithCsvRowNumbers(rows_) ? 1 : 0;
  for (const CsvRecord& row : rows_) {
    const size_t count = row.cells.size();
    if (!row.flaw.empty()) Fail(row, count - 1, row.flaw);
    // An empty last cell may have been pushed out by a stray separator, unless every row has one.
    const bool overflows = count > width && count != rows_.front().cells.size();
    if (count < width || overflows) {
      Fail(row, std::min(count, width), "the row has ", count, " cells, but ",
           has_header_ ? "the header" : "the first row", " has ", width);
    }
    for (size_t column = first_column; column < count; ++column) {
      if (!row.cells[column].empty() && (column >= width || names()[column].empty())) {
        Fail(row, column, "\"", row.cells[column], "\" has no name above it in the header on line ",
             header_.line);
      }
    }
    if (has_header_ && width > 1 && std::equal(names().begin(), names().end(), row.cells.begin())) {
      Fail(row, 0, "the header is repeated");
    }
  }
  const auto is_total = [](const CsvRecord& row) { return FoldCsvName(row.cells[0]) == "total"; };
  if (is_total(rows_.back()) && std::ranges::count_if(rows_, is_total) == 1) {
    Fail(rows_.back(), 0, "the last row looks like a total; remove it");
  }
}

}  // namespace tally::internal
