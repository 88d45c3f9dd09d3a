#include "tally/io/input_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>
#include <new>
#include <string>
#include <system_error>
#include <utility>

namespace tally::internal {
namespace {

constexpr std::array<uint8_t, 3> kGzipMagic = {0x1f, 0x8b, Z_DEFLATED};
constexpr size_t kBlockBytes = size_t{1} << 16;

// At its best, deflate spends two bits on a run of 258 bytes.
constexpr uint64_t kGreatestDeflateRatio = 1032;

std::string LastSystemError() { return std::generic_category().message(errno); }

// Of the UTF-8 character that has the byte `at`.
size_t StartOfCharacter(std::string_view text, size_t at) {
  while (at > 0 && (text[at] & 0xc0) == 0x80) --at;
  return at;
}

}  // namespace

std::string Legible(std::string cause) {
  constexpr size_t kKeptAtEachEnd = 500;
  if (cause.size() > 2 * kKeptAtEachEnd) {
    const size_t begin = StartOfCharacter(cause, kKeptAtEachEnd);
    cause.replace(begin, StartOfCharacter(cause, cause.size() - kKeptAtEachEnd) - begin, " ... ");
  }
  std::string legible;
  for (const char c : cause) {
    legible += absl::ascii_iscntrl(c) ? absl::StrFormat("\\x%02x", c) : std::string(1, c);
  }
  return legible;
}

void FailToRead(const std::filesystem::path& path, std::string cause) {
  Reject<IoError>("cannot read ", path.string(), ": ", Legible(std::move(cause)));
}

// zlib's own gzread is not used, because it ignores whatever follows the compressed data.
struct InputFile::Gzip {
  Gzip() {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&stream, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() { inflateEnd(&stream); }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;

  void Rewind() {
    inflateReset(&stream);
    stream.avail_in = 0;
    consumed = position = 0;
    member_ended = false;
  }

  z_stream stream{};
  uint64_t consumed = 0;      // Bytes of the file that have gone into `input`.
  uint64_t position = 0;      // In the content.
  bool member_ended = false;  // A gzip file is one or more members, each with a checksum.
  std::array<uint8_t, kBlockBytes> input;
};

InputFile::InputFile(std::filesystem::path path, Checking checking)
    : path_(std::move(path)), checking_(checking) {
  std::error_code error;
  const auto status = std::filesystem::status(path_, error);
  if (error) Fail(error.message());
  if (is_directory(status)) Fail("it is a directory");
  if (!is_regular_file(status)) Fail("it is not a regular file");
  file_.reset(std::fopen(path_.c_str(), "rbe"));
  if (!file_) Fail(LastSystemError());
  length_ = file_size(path_, error);
  if (error) Fail(error.message());
  if (length_ == 0) Fail("it is empty");

  std::array<uint8_t, kGzipMagic.size()> head{};
  const size_t count = ReadStored(0, head);
  if (std::equal(head.begin(), head.begin() + count, kGzipMagic.begin())) {
    gzip_ = std::make_unique<Gzip>();
  }
}

InputFile::InputFile(const InputFile& archive, std::string_view member, uint64_t length,
                     Unpack unpack)
    : path_(archive.path_),
      checking_(archive.checking_),
      length_(length),
      member_(Message("in ", member, ", ")),
      unpack_(std::move(unpack)) {
  if (length / kGreatestDeflateRatio > archive.length_) {
    Fail("it declares ", length, " bytes, but ", archive.length_,
         " bytes of zip cannot hold that many");
  }
}

InputFile::~InputFile() = default;

size_t InputFile::ReadSome(std::span<uint8_t> out) {
  const size_t count = gzip_ ? InflateAt(position_, out) : ReadStored(position_, out);
  position_ += count;
  return count;
}

void InputFile::Require(size_t count, std::string_view what) const {
  if (gzip_) {
    if (count / kGreatestDeflateRatio > length_) {
      FailTruncated(count, what, Message(length_, " bytes of gzip cannot hold that many"));
    }
  } else if (const uint64_t left = length_ - std::min(position_, length_); count > left) {
    FailTruncated(count, what, Message("only ", left, " remain"));
  }
}

void InputFile::FailTruncated(size_t count, std::string_view what, std::string_view cause) const {
  Fail("it is truncated: ", count, " bytes are needed for ", what, ", but ", cause);
}

std::vector<uint8_t> InputFile::Read(size_t count, std::string_view what) {
  Require(count, what);
  std::vector<uint8_t> bytes;
  while (bytes.size() < count) {
    const size_t filled = bytes.size();
    const size_t size = compressed() ? std::min(count, std::max(2 * filled, kBlockBytes)) : count;
    try {
      bytes.reserve(size);  // Without this, resize may double the capacity.
    } catch (const std::bad_alloc&) {
      Fail("the host has no memory for the ", FormatBytes(count), " of ", what);
    }
    bytes.resize(size);
    const size_t arrived = filled + ReadSome(std::span(bytes).subspan(filled));
    if (arrived < size) FailTruncated(count, what, Message("only ", arrived, " remain"));
  }
  return bytes;
}

std::string InputFile::ReadRest(size_t limit) {
  const auto require_fit = [&](uint64_t size) {
    if (size > limit) Fail("it is larger than the limit, ", FormatBytes(limit));
  };
  require_fit(length_);
  std::string rest;
  rest.reserve(length_);
  InputBlock block;
  while (const size_t count = ReadSome(block)) {
    require_fit(rest.size() + count);  // Gzip's size shows only as it is inflated.
    rest.append(reinterpret_cast<const char*>(block.data()), count);
  }
  return rest;
}

void InputFile::ReadInto(std::span<uint8_t> out, std::string_view what) {
  if (const size_t arrived = ReadSome(out); arrived < out.size()) {
    FailTruncated(out.size(), what, Message("only ", arrived, " remain"));
  }
}

void InputFile::Pass(uint64_t count, std::string_view what) {
  Require(count, what);
  if (!compressed() || checking_ == Checking::kHeaders) return Seek(position_ + count);
  InputBlock block;
  for (uint64_t passed = 0; passed < count;) {
    const size_t arrived = ReadSome(std::span(block).first(std::min(count - passed, block.size())));
    if (arrived == 0) FailTruncated(count, what, Message("only ", passed, " remain"));
    passed += arrived;
  }
}

void InputFile::ExpectEnd() {
  if (compressed() && checking_ == Checking::kHeaders) return;
  const uint64_t end = position_;
  uint8_t extra = 0;
  if (ReadSome({&extra, 1}) > 0) Fail("it goes on past the ", end, " bytes that it declares");
}

size_t InputFile::ReadStored(uint64_t position, std::span<uint8_t> out) {
  if (unpack_) return unpack_(position, out);
  if (position != file_position_ &&
      fseeko(file_.get(), static_cast<off_t>(position), SEEK_SET) != 0) {
    Fail(LastSystemError());
  }
  const size_t count = std::fread(out.data(), 1, out.size(), file_.get());
  file_position_ = position + count;
  if (std::ferror(file_.get()) != 0) Fail(LastSystemError());
  return count;
}

size_t InputFile::InflateAt(uint64_t position, std::span<uint8_t> out) {
  if (position < gzip_->position) gzip_->Rewind();
  while (gzip_->position < position) {
    InputBlock skipped;
    const size_t count = std::min(position - gzip_->position, skipped.size());
    if (Inflate(std::span(skipped).first(count)) < count) return 0;
  }
  return Inflate(out);
}

size_t InputFile::Inflate(std::span<uint8_t> out) {
  z_stream& stream = gzip_->stream;
  std::span<uint8_t> rest = out;
  while (!rest.empty()) {
    if (stream.avail_in == 0) {
      stream.next_in = gzip_->input.data();
      stream.avail_in = ReadStored(gzip_->consumed, gzip_->input);
      gzip_->consumed += stream.avail_in;
    }
    if (gzip_->member_ended) {
      if (stream.avail_in == 0) break;
      if (*stream.next_in != kGzipMagic[0]) Fail("it goes on past the end of its gzip data");
      inflateReset(&stream);
    }
    stream.next_out = rest.data();
    stream.avail_out = std::min<size_t>(rest.size(), std::numeric_limits<uInt>::max());
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status == Z_BUF_ERROR) Fail("it is truncated: its gzip data ends early");
    if (status != Z_OK && status != Z_STREAM_END) {
      Fail("its gzip data is damaged: ", stream.msg != nullptr ? stream.msg : zError(status));
    }
    gzip_->member_ended = status == Z_STREAM_END;
    rest = rest.subspan(stream.next_out - rest.data());
  }
  gzip_->position += out.size() - rest.size();
  return out.size() - rest.size();
}

}  // namespace tally::internal
