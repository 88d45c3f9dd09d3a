#pragma once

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

#include "tally/base/message.h"

namespace tally::internal {

// A file's content from front to back, inflated if it is gzip. Every failure is an IoError that
// names the file, and sizes that the content declares may be passed in unchecked.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  // A member of `archive`, which claims to have `length` bytes. `unpack` acts as ReadSome.
  InputFile(const InputFile& archive, std::string_view member, uint64_t length,
            std::function<size_t(std::span<uint8_t>)> unpack);

  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t stored_length() const { return length_; }

  // Fills `out`, unless the content ends first. Returns the number of bytes read.
  size_t ReadSome(std::span<uint8_t> out);

  // Fails unless the file is long enough for `count` more bytes, which an error calls `what`.
  void Require(size_t count, std::string_view what) const;

  // Exactly `count` bytes, which an error calls `what`. A count that the file is too short for is
  // refused at once. Otherwise memory grows with the bytes that really arrive.
  std::vector<uint8_t> Read(size_t count, std::string_view what);

  // Refuses any further content, and verifies gzip's checksum.
  void ExpectEnd();

  // The parts may quote the content: control characters are escaped, and a long cause is shortened.
  template <typename... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    FailWith(Message(member_, parts...));
  }

 private:
  struct Gzip;
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[noreturn]] void FailWith(std::string cause) const;
  [[noreturn]] void FailTruncated(size_t count, std::string_view what,
                                  std::string_view cause) const;
  size_t ReadStored(std::span<uint8_t> out);
  size_t Inflate(std::span<uint8_t> out);

  const std::filesystem::path path_;
  std::unique_ptr<std::FILE, Closer> file_;
  uint64_t length_ = 0;         // As stored.
  uint64_t position_ = 0;       // In the content.
  std::unique_ptr<Gzip> gzip_;  // Null for a plain file.

  // Both are empty outside an archive.
  std::string member_;  // Leads every error's cause.
  std::function<size_t(std::span<uint8_t>)> unpack_;
};

// Returns `read()`, which reads `path`. A sound file may still unpack to more than the host has
// room for, and that is an IoError too.
template <typename Read>
auto ReadWithinMemory(const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (const std::bad_alloc&) {
    Reject<IoError>("cannot read ", path.string(), ": the host has no memory for what it holds");
  }
}

}  // namespace tally::internal
