// From a file's bytes to its records.

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "tally/io/csv/csv_sheet.h"

namespace tally::internal {
namespace {

constexpr size_t kCsvMaxBytes = size_t{256} << 20;
constexpr std::string_view kCsvByteOrderMark = "\xef\xbb\xbf";

// Without a byte-order mark, UTF-16 shows in the zero half of its first character.
std::string CsvEncodingOf(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.find('\0') == 1) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0')) return "UTF-16BE";
  return "UTF-8";
}

// Gives `take` the text as UTF-8, piece by piece. Returns false at an invalid byte.
bool DecodeCsvPieces(const InputFile& file, std::string& bytes, const std::string& encoding,
                     const std::function<void(std::string_view)>& take) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) file.Fail("iconv cannot decode ", encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> closer(converter, iconv_close);
  std::string piece(size_t{64} << 10, '\0');
  char* in = bytes.data();
  size_t unread = bytes.size();
  while (true) {
    char* out = piece.data();
    size_t room = piece.size();
    const bool full = iconv(converter, &in, &unread, &out, &room) == ~size_t{0} && errno == E2BIG;
    take(std::string_view(piece).substr(0, piece.size() - room));
    if (!full) return unread == 0;
  }
}

// Replaces `text` by its UTF-8, which takes no copy if it is that already, and sets `encoding` to
// what it was. Returns false at an invalid byte, and keeps what came before it.
bool DecodeCsv(const InputFile& file, std::string& text, std::string& encoding) {
  size_t size = 0;
  const auto measure = [&](std::string_view piece) { size += piece.size(); };
  encoding = CsvEncodingOf(text);
  bool valid = DecodeCsvPieces(file, text, encoding, measure);
  if (encoding == "UTF-8") {
    // Valid accents before the bad byte mean damaged UTF-8, not another encoding.
    if (valid || std::ranges::any_of(std::string_view(text).substr(0, size),
                                     [](unsigned char byte) { return byte >= 0x80; })) {
      text.resize(size);
      return valid;
    }
    encoding = "WINDOWS-1252";
    size = 0;
    valid = DecodeCsvPieces(file, text, encoding, measure);
  }
  std::string decoded;
  decoded.reserve(size);
  DecodeCsvPieces(file, text, encoding, [&](std::string_view piece) { decoded += piece; });
  text.swap(decoded);
  return valid;
}

// In place. Text mode on Windows may double the "\r" of "\r\n".
void UnifyCsvLineEnds(std::string& text) {
  size_t size = std::min(text.find('\r'), text.size());
  for (size_t at = size; at < text.size(); ++at) {
    const std::string_view rest = std::string_view(text).substr(at);
    if (rest.starts_with("\r\r\n") || rest.starts_with("\r\n")) continue;
    text[size++] = rest.front() == '\r' ? '\n' : rest.front();
  }
  text.resize(size);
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
  std::string text = file.ReadRest(kCsvMaxBytes);
  if (text.starts_with("PK\x03\x04")) file.Fail("it is a workbook or an archive; save it as CSV");

  std::string encoding;
  const bool valid = DecodeCsv(file, text, encoding);
  if (text.starts_with(kCsvByteOrderMark)) text.erase(0, kCsvByteOrderMark.size());
  UnifyCsvLineEnds(text);

  const size_t zero = text.find('\0');
  if (!valid || zero != std::string::npos) {
    const std::string_view before = std::string_view(text).substr(0, zero);
    file.Fail("line ", std::ranges::count(before, '\n') + 1, ": it is not ", encoding,
              " text: it has ", zero == std::string::npos ? "an invalid byte" : "a NUL character");
  }
  return text;
}

void ScanCsv(std::string_view text, char separator, size_t skip,
             const std::function<bool(CsvRecord&)>& visit) {
  size_t count = 0;
  for (CsvScanner scanner(text, separator); !scanner.done();) {
    CsvRecord record = scanner.Next();
    if (record.flaw.empty() && std::ranges::all_of(record.cells, &std::string::empty)) continue;
    if (++count > skip && !visit(record)) return;
  }
}

}  // namespace tally::internal
