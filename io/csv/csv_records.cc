#include "tally/io/csv/csv_records.h"

#include <algorithm>
#include <utility>

#include "tally/io/csv/csv_text.h"

namespace tally::internal {
namespace {

constexpr size_t kCsvMaxColumns = 100'000;

class CsvScanner {
 public:
  CsvScanner(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  bool done() const { return rest_.empty(); }

  CsvRecord Next() {
    CsvRecord record;
    record.line = line_;
    do {
      TakeCell(record);
      if (record.cells.size() > kCsvMaxColumns) record.flaw = "the limit is 100,000 columns";
    } while (record.flaw.empty() && Take(separator_));
    TakeUntil('\n');
    Take('\n');
    return record;
  }

 private:
  bool Take(char wanted) {
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    if (wanted == '\n') ++line_;
    return true;
  }

  // Stops at a line's end, too.
  std::string_view TakeUntil(char end) {
    const auto stop = std::ranges::find_if(rest_, [&](char c) { return c == end || c == '\n'; });
    const std::string_view taken(rest_.begin(), stop);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void TakeCell(CsvRecord& record) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!Take('"')) {
      record.cells.emplace_back(TrimCsvCell(TakeUntil(separator_)));
      return;
    }
    std::string cell;
    while (true) {
      cell += TakeUntil('"');
      if (done()) {
        record.flaw = "a quote is never closed";
        break;
      }
      if (Take('\n')) {
        cell += '\n';
        continue;
      }
      Take('"');
      if (!Take('"')) break;
      cell += '"';
    }
    if (!TrimCsvCell(TakeUntil(separator_)).empty()) record.flaw = "text follows a closing quote";
    record.cells.emplace_back(TrimCsvCell(cell));
  }

  std::string_view rest_;
  char separator_;
  size_t line_ = 1;
};

}  // namespace

std::vector<CsvRecord> SplitCsv(std::string_view text, char separator, size_t limit) {
  std::vector<CsvRecord> records;
  for (CsvScanner scanner(text, separator); !scanner.done() && records.size() < limit;) {
    CsvRecord record = scanner.Next();
    if (!record.flaw.empty() || !std::ranges::all_of(record.cells, &std::string::empty)) {
      records.push_back(std::move(record));
    }
  }
  return records;
}

std::string_view TrimCsvCell(std::string_view cell) {
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : {" ", "\t", "\n", "\u00a0", "\u200b", "\ufeff", "\x1a"}) {
      while (cell.starts_with(space)) cell.remove_prefix(space.size());
      while (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

std::string FoldCsvName(std::string_view name) { return FoldCsvSpelling(TrimCsvCell(name)); }

}  // namespace tally::internal
