// What makes safetensors a checkpoint: its version, its checksum and its parts.

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "tally/base/message.h"
#include "tally/io/dry_saves.h"
#include "tally/nn/save/files.h"

namespace tally::internal {
namespace {

constexpr char kVersionKey[] = "tally.checkpoint";
constexpr char kVersion[] = "2";
constexpr char kFirstVersion[] = "1";
constexpr char kChecksumKey[] = "crc32";

// It covers the keys, types and shapes too, so a flipped bit in the header cannot pass.
std::string ChecksumOf(const StoredArrays& arrays, PendingSave::ReadValues read) {
  // The values are read in the order of the file, and their sums are joined in that of the keys.
  std::vector<const StoredArrays::value_type*> in_order;
  in_order.reserve(arrays.size());
  for (const auto& item : arrays) in_order.push_back(&item);
  std::ranges::sort(in_order, {}, [](const auto* item) { return item->second.place(); });
  std::map<std::string_view, uLong> sums;
  for (const auto* item : in_order) {
    uLong& sum = sums[item->first];
    read(item->first,
         [&](std::span<const uint8_t> piece) { sum = crc32_z(sum, piece.data(), piece.size()); });
  }

  uLong crc = 0;
  for (const auto& [key, array] : arrays) {
    const std::string heading = Message(key, "\n", array.dtype(), "\n", array.shape, "\n");
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(heading.data()), heading.size());
    crc = crc32_combine(crc, sums.at(key), static_cast<z_off_t>(array.bytes()));
  }
  return std::to_string(crc);
}

bool IsIntact(const ArrayFile& file) {
  bool odd_bools = false;
  const std::string checksum = ChecksumOf(file.arrays, [&](const auto& key, VisitPiece visit) {
    StoredArray array = file.arrays.at(key);
    if (array.dtype() != DType::kBool) return array.ForEachPiece(visit);
    array.type = &StoredTypeOf(DType::kUInt8);  // Or any byte but 0 would be read as 1.
    array.ForEachPiece([&](std::span<const uint8_t> piece) {
      odd_bools |= std::ranges::max(piece) > 1;
      visit(piece);
    });
  });
  const auto saved = file.metadata.find(kChecksumKey);
  return saved != file.metadata.end() && saved->second == checksum && !odd_bools;
}

}  // namespace

void WriteCheckpoint(const std::filesystem::path& path, PendingSave& save) {
  save.Write(path, SafetensorsLayout, [](const StoredArrays& arrays, PendingSave::ReadValues read) {
    return Metadata{{kVersionKey, kVersion}, {kChecksumKey, ChecksumOf(arrays, read)}};
  });
}

CheckpointParts OpenCheckpoint(const std::filesystem::path& path, const RuntimeState& runtime) {
  ArrayFile file = OpenArrayFile(path, &runtime);
  if (!file.metadata.contains(kVersionKey)) {
    FailToRead(path, "it is not a checkpoint; Block::Load reads a file of weights");
  }
  if (const std::string& version = file.metadata[kVersionKey];
      version != kVersion && version != kFirstVersion) {
    FailToRead(path, Message("its format is version ", version, ", and this Tally reads ",
                             kFirstVersion, " and ", kVersion));
  }
  if (!IsDry(&runtime) && !IsIntact(file)) {
    FailToRead(path, "it is damaged: its checksum does not match");
  }
  CheckpointParts parts;
  for (auto& [key, array] : file.arrays) {
    const size_t slash = key.find('/');
    parts[key.substr(0, slash)].emplace(key.substr(slash + 1), std::move(array));
  }
  return parts;
}

}  // namespace tally::internal
