// From a file's bytes to its records.

#include <absl/strings/str_replace.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <utility>

#include "tally/io/csv/csv_sheet.h"

namespace tally::internal {
namespace {

constexpr size_t kCsvMaxBytes = size_t{256} << 20;
constexpr std::string_view kCsvByteOrderMark = "\xef\xbb\xbf";

std::string ReadCsvBytes(InputFile& file) {
  const auto require_fit = [&](uint64_t size) {
    if (size > kCsvMaxBytes) file.Fail("it is larger than the limit, ", FormatBytes(kCsvMaxBytes));
  };
  require_fit(file.stored_length());
  std::string bytes;
  std::array<uint8_t, 4096> block;
  while (const size_t count = file.ReadSome(block)) {
    require_fit(bytes.size() + count);  // Gzip's size shows only as it is inflated.
    bytes.append(reinterpret_cast<const char*>(block.data()), count);
  }
  return bytes;
}

// Without a byte-order mark, UTF-16 shows in the zero half of its first character.
std::string CsvEncodingOf(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.find('\0') == 1) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0')) return "UTF-16BE";
  return "UTF-8";
}

// Returns false at an invalid byte, with what came before it in `text`.
bool DecodeCsv(const InputFile& file, std::string& bytes, const std::string& encoding,
               std::string& text) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) file.Fail("iconv cannot decode ", encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> closer(converter, iconv_close);
  text.resize(bytes.size() * (encoding == "UTF-8" ? 1 : 3));
  char* in = bytes.data();
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &in, &unread, &out, &room);
  text.resize(text.size() - room);
  return unread == 0;
}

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

std::string ReadCsvText(InputFile& file) {
  std::string bytes = ReadCsvBytes(file);
  if (bytes.starts_with("PK\x03\x04")) file.Fail("it is a workbook or an archive; save it as CSV");

  std::string text;
  std::string encoding = CsvEncodingOf(bytes);
  bool valid = DecodeCsv(file, bytes, encoding, text);
  // Valid accents before the bad byte mean damaged UTF-8, not another encoding.
  if (!valid && encoding == "UTF-8" &&
      std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    encoding = "WINDOWS-1252";
    valid = DecodeCsv(file, bytes, encoding, text);
  }
  if (text.starts_with(kCsvByteOrderMark)) text.erase(0, kCsvByteOrderMark.size());
  absl::StrReplaceAll({{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}}, &text);

  const size_t zero = text.find('\0');
  if (!valid || zero != std::string::npos) {
    const std::string_view before = std::string_view(text).substr(0, zero);
    file.Fail("line ", std::ranges::count(before, '\n') + 1, ": it is not ", encoding,
              " text: it has ", zero == std::string::npos ? "an invalid byte" : "a NUL character");
  }
  return text;
}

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

}  // namespace tally::internal
