#include "tally/io/csv/csv_sheet.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <map>
#include <span>
#include <utility>

namespace tally::internal {
namespace {

constexpr size_t kCsvSampleRecords = 200;
constexpr size_t kCsvCellsPerOffset = 16;

std::vector<CsvRecord> SampleCsv(std::string_view text, char separator) {
  std::vector<CsvRecord> records;
  ScanCsv(text, separator, 0, [&](CsvRecord& record) {
    records.push_back(std::move(record));
    return records.size() < kCsvSampleRecords;
  });
  return records;
}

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

}  // namespace

CsvSheet::CsvSheet(const std::filesystem::path& path, const Options& options)
    : file_(path), has_header_(options.header), text_(ReadCsvText(file_)) {
  separator_ = FindSeparator();
  const size_t skip = has_header_ ? TakeHeader(options.known_name) : NumberColumns();
  std::optional<size_t> needed;
  if (!options.needed_name.empty()) needed = Find(options.needed_name);
  PackRows(skip, needed);
}

std::string_view CsvSheet::Cell(size_t row, size_t column) const {
  const size_t index = row * names().size() + column;
  const char* cell = text_.data() + offsets_[index / kCsvCellsPerOffset];
  for (size_t left = index % kCsvCellsPerOffset; left > 0; --left) cell += std::strlen(cell) + 1;
  return cell;
}

size_t CsvSheet::LineOf(size_t row) const {
  const RowLine above = *std::prev(std::ranges::upper_bound(lines_, row, {}, &RowLine::row));
  return above.line + (row - above.row);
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

char CsvSheet::FindSeparator() const {
  char best = ',';
  size_t most = 0;
  for (const char separator : {'\t', ';', ','}) {
    const std::vector<CsvRecord> sample = SampleCsv(text_, separator);
    const size_t fitting = UsualCsvWidth(sample).records;
    if (fitting > most) {
      best = separator;
      most = fitting;
    } else if (fitting == most && most > 0) {
      // Decimal commas split rows evenly too, but then the other separator leaves numbers.
      const std::vector<CsvRecord> rival = SampleCsv(text_, best);
      if (separator == ',' && HasCsvNumber(rival.back())) continue;
      file_.Fail("line ", sample.back().line, ": both '", best, "' and '", separator,
                 "' could separate the cells; put text in quotes");
    }
  }
  return best;
}

size_t CsvSheet::TakeHeader(std::string_view known_name) {
  std::vector<CsvRecord> sample = SampleCsv(text_, separator_);
  if (sample.empty()) file_.Fail("it has no header and no rows");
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
  header_ = std::move(sample[index]);

  if (!header_.flaw.empty()) FailOnLine(header_.line, names().size() - 1, header_.flaw);
  FindRowNumbers(index + 1);
  while (names().back().empty()) header_.cells.pop_back();
  for (size_t column = 0; column < names().size(); ++column) {
    const std::string& name = names()[column];
    if (!known && IsCsvNumber(name)) {
      FailOnLine(header_.line, column,
                 "a number stands for a name; the file needs a header, or set `header = false`");
    }
    if (!name.empty() && !columns_.emplace(name, column).second) {
      FailOnLine(header_.line, column,
                 "the name is used twice; rename one, or set `header = false` if these are values");
    }
    folded_columns_.emplace(FoldCsvName(name), column);
  }
  return index + 1;
}

size_t CsvSheet::NumberColumns() {
  // Excel's first line that states the separator is not a row.
  const size_t skip = text_.starts_with(std::string("sep=") + separator_ + '\n') ? 1 : 0;
  ScanCsv(text_, separator_, skip, [&](CsvRecord& first) {
    header_ = std::move(first);
    return false;
  });
  if (names().empty()) file_.Fail("it has no rows");
  for (size_t column = 0; column < names().size(); ++column) {
    header_.cells[column] = std::to_string(column);
    columns_.emplace(names()[column], column);
    folded_columns_.emplace(names()[column], column);
  }
  return skip;
}

// pandas and R put row numbers first, under an empty cell or under none, which is then added.
void CsvSheet::FindRowNumbers(size_t skip) {
  size_t width = names().size();
  while (names()[width - 1].empty()) --width;
  const bool has_cell = names().front().empty();
  size_t first = 0;
  size_t count = 0;
  bool counts = true;
  bool exceeds_names = false;  // Rows that only end in a separator do not.
  ScanCsv(text_, separator_, skip, [&](const CsvRecord& row) {
    if (count == 0) {
      if (!has_cell && row.cells.size() <= names().size()) return false;
      first = row.cells.front() == "0" ? 0 : 1;
    }
    exceeds_names = exceeds_names || (row.cells.size() > width && !row.cells[width].empty());
    counts = row.cells.front() == std::to_string(first + count++);
    return counts;
  });
  // One row that is too long may as well have a stray separator.
  has_row_numbers_ = counts && (has_cell || (count > 1 && exceeds_names));
  if (has_row_numbers_ && !has_cell) header_.cells.emplace(header_.cells.begin());
}

void CsvSheet::CheckRow(const CsvRecord& row, size_t first_size) const {
  const size_t width = names().size();
  const size_t count = row.cells.size();
  if (!row.flaw.empty()) FailOnLine(row.line, count - 1, row.flaw);
  // An empty last cell may have been pushed out by a stray separator, unless every row has one.
  if (count < width || (count > width && count != first_size)) {
    FailOnLine(row.line, std::min(count, width), "the row has ", count, " cells, but ",
               has_header_ ? "the header" : "the first row", " has ", width);
  }
  for (size_t column = has_row_numbers_ ? 1 : 0; column < count; ++column) {
    if (!row.cells[column].empty() && (column >= width || names()[column].empty())) {
      FailOnLine(row.line, column, "\"", row.cells[column],
                 "\" has no name above it in the header on line ", header_.line,
                 "; only row numbers that count from 0 or 1 need none");
    }
  }
  if (has_header_ && width > 1 && std::equal(names().begin(), names().end(), row.cells.begin())) {
    FailOnLine(row.line, 0, "the header is repeated");
  }
}

// A cell and its NUL are never longer than its text and its separator, so writing stays behind
// reading. The last NUL may be the string's own.
void CsvSheet::PackRows(size_t skip, std::optional<size_t> needed) {
  if (has_header_) used_columns_ = names().size();
  size_t first_size = 0;
  size_t last_line = 0;
  size_t totals = 0;
  size_t total_line = 0;
  size_t cells = 0;
  size_t end = 0;
  ScanCsv(text_, separator_, skip, [&](const CsvRecord& row) {
    if (first_size == 0) first_size = row.cells.size();
    CheckRow(row, first_size);
    last_line = row.line;
    for (size_t column = used_columns_; column < names().size(); ++column) {
      if (!row.cells[column].empty()) used_columns_ = column + 1;
    }
    if (FoldCsvName(row.cells[0]) == "total" && totals++ == 0) total_line = row.line;
    if (needed && IsMissingCsvCell(row.cells[*needed])) return true;

    if (rows_ == 0 || row.line - lines_.back().line != rows_ - lines_.back().row) {
      lines_.push_back({static_cast<uint32_t>(rows_), static_cast<uint32_t>(row.line)});
    }
    ++rows_;
    for (const std::string& cell : std::span(row.cells).first(names().size())) {
      if (cells++ % kCsvCellsPerOffset == 0) offsets_.push_back(static_cast<uint32_t>(end));
      end += cell.copy(text_.data() + end, cell.size());
      text_[end++] = '\0';
    }
    return true;
  });
  if (last_line == 0) file_.Fail("line ", header_.line, ": no rows follow the header");
  if (total_line == last_line) {
    FailOnLine(last_line, 0, "the last row looks like a total; remove it");
  }
  if (needed && rows_ == 0) FailOnLine(last_line, *needed, "it is missing in every row");
}

}  // namespace tally::internal
