// Field numbers are those of pprof's profile.proto. Writing it takes two of Protocol Buffers' wire
// types, which is less code than depending on the library.

#include <zlib.h>

#include <array>
#include <map>
#include <ostream>
#include <utility>

#include "absl/strings/numbers.h"
#include "nlohmann/json.hpp"
#include "tally/base/heap.h"
#include "tally/base/message.h"
#include "tally/profiler/report/formats.h"

namespace tally::internal {
namespace {

// Bytes that are not UTF-8 become U+FFFD.
std::string ValidUtf8(std::string_view text) { return nlohmann::json::parse(JsonText(text)); }

class Proto {
 public:
  Proto& Number(int field, uint64_t value) { return Varint(field << 3).Varint(value); }
  Proto& Bytes(int field, std::string_view bytes) {
    Varint(field << 3 | 2).Varint(bytes.size()).bytes_.append(bytes);
    return *this;
  }
  Proto& Nested(int field, const Proto& message) { return Bytes(field, message.bytes_); }

  std::string& bytes() { return bytes_; }

 private:
  Proto& Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }

  std::string bytes_;
};

class PprofWriter {
 public:
  PprofWriter() {
    Text("");  // Must be the first.
    for (const auto& [type, unit] :
         {std::pair("objects", "count"), {"requested", "bytes"}, {"space", "bytes"}}) {
      profile_.Nested(kSampleType, Proto().Number(1, Text(type)).Number(2, Text(unit)));
    }
  }

  void Add(const Allocation& row) {
    Proto sample;  // Innermost frame first.
    sample.Number(1, Frame(JoinScope(row.scope, row.name), row.source));
    for (size_t end = row.scope.size(); end != 0 && end != std::string::npos;
         end = row.scope.rfind(':', end - 1)) {
      sample.Number(1, Frame(row.scope.substr(0, end), ""));
    }
    sample.Number(2, 1).Number(2, row.requested_bytes).Number(2, row.actual_bytes);
    sample.Nested(3,
                  Proto().Number(1, Text("role")).Number(2, Text(std::string(ToString(row.role)))));
    profile_.Nested(kSample, sample);
  }

  // What was added since the last call. A profile is such pieces, end to end.
  std::string TakeBytes() { return std::exchange(profile_.bytes(), {}); }

 private:
  static constexpr int kSampleType = 1;
  static constexpr int kSample = 2;
  static constexpr int kLocation = 4;
  static constexpr int kFunction = 5;
  static constexpr int kStringTable = 6;

  uint64_t Text(const std::string& text) {
    const auto [entry, added] = texts_.try_emplace(text, texts_.size());
    if (added) profile_.Bytes(kStringTable, ValidUtf8(text));
    return entry->second;
  }

  // A function and its one location, which share a number. It is called by its whole path, because
  // pprof merges functions of one name.
  uint64_t Frame(const std::string& path, const std::string& source) {
    const auto [entry, added] = frames_.try_emplace({path, source}, frames_.size() + 1);
    const uint64_t id = entry->second;
    if (!added) return id;
    const size_t colon = source.rfind(':');
    uint64_t line = 0;
    if (!absl::SimpleAtoi(source.substr(colon + 1), &line)) line = 0;
    profile_.Nested(
        kFunction,
        Proto().Number(1, id).Number(2, Text(path)).Number(4, Text(source.substr(0, colon))));
    profile_.Nested(kLocation,
                    Proto().Number(1, id).Nested(4, Proto().Number(1, id).Number(2, line)));
    return id;
  }

  Proto profile_;
  std::map<std::string, uint64_t> texts_;
  std::map<std::pair<std::string, std::string>, uint64_t> frames_;
};

class GzipWriter {
 public:
  explicit GzipWriter(std::ostream& out) : out_(out) {
    constexpr int kGzipWindow = MAX_WBITS + 16;
    const int status = deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindow,
                                    MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY);
    if (status == Z_MEM_ERROR) ThrowOutOfHeap();
    if (status != Z_OK) Reject<Error>("zlib could not start");
  }
  ~GzipWriter() { deflateEnd(&stream_); }
  GzipWriter(const GzipWriter&) = delete;
  GzipWriter& operator=(const GzipWriter&) = delete;

  void Write(std::string bytes, int flush) {
    stream_.next_in = reinterpret_cast<Bytef*>(bytes.data());
    stream_.avail_in = static_cast<uInt>(bytes.size());
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(packed_.data());
      stream_.avail_out = static_cast<uInt>(packed_.size());
      deflate(&stream_, flush);  // Cannot fail, with room for output.
      out_ << std::string_view(packed_.data(), packed_.size() - stream_.avail_out);
    } while (stream_.avail_out == 0);
  }

 private:
  std::ostream& out_;
  z_stream stream_{};
  std::array<char, 4096> packed_{};
};

}  // namespace

void WritePprof(std::span<const Allocation> rows, std::ostream& out) {
  PprofWriter profile;
  GzipWriter gzip(out);
  for (const Allocation& row : rows) {
    profile.Add(row);
    gzip.Write(profile.TakeBytes(), Z_NO_FLUSH);
  }
  gzip.Write(profile.TakeBytes(), Z_FINISH);
}

}  // namespace tally::internal
