#pragma once

#include <zip.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tally/io/formats/stored_values.h"

namespace tally::internal {

// A zip archive, of which one member is unpacked at a time. Every failure is an IoError.
class ZipArchive : public std::enable_shared_from_this<ZipArchive> {
 public:
  explicit ZipArchive(SharedFile file);

  const std::vector<std::string>& names() const { return names_; }

  // The member keeps the archive open. Its CRC is verified when a read reaches its end, as
  // ExpectEnd's does.
  SharedFile Open(size_t index);

 private:
  [[noreturn]] void Fail(size_t index, const char* cause) const;
  size_t ReadAt(size_t index, uint64_t position, std::span<uint8_t> out);
  size_t Read(std::span<uint8_t> out);

  SharedFile file_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
  std::vector<std::string> names_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream_{nullptr, zip_fclose};
  size_t index_ = 0;
  uint64_t position_ = 0;
};

}  // namespace tally::internal
