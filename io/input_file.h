#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tally/base/heap.h"
#include "tally/base/message.h"

namespace tally::internal {

// For a cause that may quote a file: control characters are escaped, and a long one is shortened.
std::string Legible(std::string cause);

// Throws IoError, with a Legible cause.
[[noreturn]] void FailToRead(const std::filesystem::path& path, std::string cause);

// How much Pass and ExpectEnd look at. With kHeaders, damage that only unpacking shows is missed.
enum class Checking { kEverything, kHeaders };

// Scratch for content that is looked at and not kept. It lies on the stack.
using InputBlock = std::array<uint8_t, size_t{32} << 10>;

// A file's content, inflated if it is gzip. Every failure is an IoError that names the file, and
// sizes that the content declares may be passed in unchecked.
class InputFile {
 public:
  // Acts as Seek and then ReadSome.
  using Unpack = std::function<size_t(uint64_t position, std::span<uint8_t> out)>;

  explicit InputFile(std::filesystem::path path, Checking checking = Checking::kEverything);

  // A member of `archive`, which claims to have `length` bytes.
  InputFile(const InputFile& archive, std::string_view member, uint64_t length, Unpack unpack);

  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t stored_length() const { return length_; }
  Checking checking() const { return checking_; }
  uint64_t position() const { return position_; }

  // Going back in compressed content unpacks it again from its start.
  void Seek(uint64_t position) { position_ = position; }

  // Fills `out`, unless the content ends first. Returns the number of bytes read.
  size_t ReadSome(std::span<uint8_t> out);

  // Fails unless the file is long enough for `count` more bytes, which an error calls `what`.
  void Require(size_t count, std::string_view what) const;

  // Exactly `count` bytes, which an error calls `what`. A count that the file is too short for is
  // refused at once. Otherwise memory grows with the bytes that really arrive.
  std::vector<uint8_t> Read(size_t count, std::string_view what);

  // All that is left of the content. Fails if that, or the file as it is stored, is over `limit`.
  std::string ReadRest(size_t limit);

  // Exactly fills `out`. It takes no heap.
  void ReadInto(std::span<uint8_t> out, std::string_view what);

  // Goes past `count` bytes, and fails unless they are there. Only compressed ones are read.
  void Pass(uint64_t count, std::string_view what);

  // Refuses any further content, and verifies gzip's checksum.
  void ExpectEnd();

  template <typename... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    FailToRead(path_, Message(member_, parts...));
  }

 private:
  struct Gzip;
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[noreturn]] void FailTruncated(size_t count, std::string_view what,
                                  std::string_view cause) const;
  bool compressed() const { return gzip_ || unpack_; }
  size_t ReadStored(uint64_t position, std::span<uint8_t> out);
  size_t InflateAt(uint64_t position, std::span<uint8_t> out);
  size_t Inflate(std::span<uint8_t> out);

  const std::filesystem::path path_;
  const Checking checking_;
  std::unique_ptr<std::FILE, Closer> file_;
  uint64_t length_ = 0;         // As stored.
  uint64_t file_position_ = 0;  // Of `file_`.
  uint64_t position_ = 0;       // In the content.
  std::unique_ptr<Gzip> gzip_;  // Null for a plain file.

  // Both are empty outside an archive.
  std::string member_;  // Leads every error's cause.
  Unpack unpack_;
};

// Returns `read()`, which reads `path`. A sound file may still unpack to more than the host has
// room for, and that is an IoError too.
template <typename Read>
auto ReadWithinMemory(const std::filesystem::path& path, const Read& read) {
  return WithHeapErrors([&] {
    try {
      return read();
    } catch (const std::bad_alloc&) {
      Reject<IoError>("cannot read ", path.string(), ": the host has no memory for what it holds");
    }
  });
}

}  // namespace tally::internal
