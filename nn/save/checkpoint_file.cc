#include "tally/nn/save/checkpoint_file.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "tally/base/message.h"
#include "tally/io/formats/array_file.h"
#include "tally/io/input_file.h"

namespace tally::internal {
namespace {

constexpr char kVersionKey[] = "tally.checkpoint";
constexpr char kVersion[] = "1";
constexpr char kChecksumKey[] = "crc32";

// It covers the keys, types and shapes too, so a flipped bit in the header cannot pass.
std::string ChecksumOf(const HostArrays& arrays) {
  uLong crc = 0;
  for (const auto& [key, array] : arrays) {
    const std::string heading = Message(key, "\n", array.dtype, "\n", array.shape, "\n");
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(heading.data()), heading.size());
    if (!array.bytes.empty()) crc = crc32_z(crc, array.bytes.data(), array.bytes.size());
  }
  return std::to_string(crc);
}

}  // namespace

void WriteCheckpoint(const std::filesystem::path& path, CheckpointParts parts) {
  ArrayFile file;
  for (auto& [name, arrays] : parts) {
    for (auto& [key, array] : arrays)
      file.arrays.emplace(Message(name, "/", key), std::move(array));
  }
  file.metadata = {{kVersionKey, kVersion}, {kChecksumKey, ChecksumOf(file.arrays)}};
  WriteSafetensors(path, file);
}

CheckpointParts ReadCheckpoint(const std::filesystem::path& path) {
  ArrayFile file = ReadArrayFile(path);
  const auto fail = [&](const auto&... cause) { InputFile(path).Fail(cause...); };
  if (!file.metadata.contains(kVersionKey)) {
    fail("it is not a checkpoint; Block::Load reads a file of weights");
  }
  if (file.metadata[kVersionKey] != kVersion) {
    fail("its format is version ", file.metadata[kVersionKey], ", and this Tally reads ", kVersion);
  }
  // The checksum sees a bool as it was read, not as it was stored.
  const auto altered = [](const auto& item) { return item.second.had_odd_bools; };
  if (file.metadata[kChecksumKey] != ChecksumOf(file.arrays) ||
      std::ranges::any_of(file.arrays, altered)) {
    fail("it is damaged: its checksum does not match");
  }
  CheckpointParts parts;
  for (auto& [key, array] : file.arrays) {
    const size_t slash = key.find('/');
    parts[key.substr(0, slash)].emplace(key.substr(slash + 1), std::move(array));
  }
  return parts;
}

}  // namespace tally::internal
