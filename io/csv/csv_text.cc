#include "tally/io/csv/csv_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <iconv.h>

#include <algorithm>
#include <array>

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

std::string FoldCsvSpelling(std::string_view word) {
  // For U+00E0 to U+00FF: the bare letter, and the second byte of its combining accent.
  constexpr std::string_view kLetters = "aaaaaa-ceeeeiiii-nooooo--uuuuy-y";
  constexpr std::array<uint8_t, 32> kAccents = {0x80, 0x81, 0x82, 0x83, 0x88, 0x8a, 0,    0xa7,
                                                0x80, 0x81, 0x82, 0x88, 0x80, 0x81, 0x82, 0x88,
                                                0,    0x83, 0x80, 0x81, 0x82, 0x83, 0x88, 0,
                                                0,    0x80, 0x81, 0x82, 0x88, 0x81, 0,    0x88};
  if (word.ends_with('.')) word.remove_suffix(1);
  std::string folded;
  while (!word.empty()) {
    const auto bits = [&](size_t i) { return word[i] & 0x3f; };
    size_t length = 1;
    if (word.size() >= 2 && word.starts_with('\xc3') && kAccents[bits(1) % 32] != 0) {
      folded += {kLetters[bits(1) % 32], '\xcc', static_cast<char>(kAccents[bits(1) % 32])};
      length = 2;
    } else if (word.size() >= 3 && (word.starts_with("\xef\xbc") || word.starts_with("\xef\xbd"))) {
      folded += absl::ascii_tolower(' ' + (bits(1) % 2) * 64 + bits(2));  // From full width.
      length = 3;
    } else {
      folded += absl::ascii_tolower(word.front());
    }
    word.remove_prefix(length);
  }
  return folded;
}

}  // namespace tally::internal
