// Tells the formats apart by content, and joins shards.

#include <array>
#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "tally/io/formats/array_file.h"

namespace tally::internal {
namespace {

// Enough to tell the formats apart. A shorter file is padded with zeros.
std::string SignatureOf(InputFile& file) {
  std::array<uint8_t, 9> bytes{};
  file.ReadSome(bytes);
  file.Seek(0);
  return {bytes.begin(), bytes.end()};
}

// Ask this first: safetensors starts with a length, which can look like any magic number.
bool IsSafetensors(std::string_view signature) {
  return signature.ends_with(std::string_view("\0\0\0\0{", 5));
}

bool IsJsonObject(std::string_view signature) {
  const size_t first = signature.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && signature[first] == '{';
}

ArrayFile ReadShard(const InputFile& index, const std::string& name) {
  const std::filesystem::path path = index.path().parent_path() / name;
  try {
    const auto file = std::make_shared<InputFile>(path, index.checking());
    if (!IsSafetensors(SignatureOf(*file))) file->Fail("it is not safetensors");
    return ReadSafetensors(file);
  } catch (const IoError& error) {
    index.Fail("one of its shards is at fault: ", error.what());
  }
}

// Each shard must have exactly the arrays that the index gives it.
ArrayFile ReadSharded(InputFile& file) {
  ShardIndex index = ReadShardIndex(file);
  std::set<std::string> names;
  for (const auto& [key, name] : index.shards) names.insert(name);
  ArrayFile content{.metadata = std::move(index.metadata)};
  for (const std::string& name : names) {
    ArrayFile shard = ReadShard(file, name);
    for (const auto& [key, array] : shard.arrays) {
      const auto listed = index.shards.find(key);
      if (listed == index.shards.end()) {
        file.Fail(name, " has \"", key, "\", which its weight_map lacks");
      }
      if (listed->second != name) {
        file.Fail(name, " has \"", key, "\", which its weight_map puts in ", listed->second);
      }
    }
    content.arrays.merge(shard.arrays);
  }
  for (const auto& [key, name] : index.shards) {
    if (content.arrays.contains(key)) continue;
    file.Fail("its weight_map puts \"", key, "\" in ", name, ", which lacks it");
  }
  return content;
}

ArrayFile LoneArray(StoredArray array) {
  ArrayFile content;
  content.arrays.emplace("0", std::move(array));
  return content;
}

}  // namespace

ArrayFile ReadAnyFormat(const SharedFile& file) {
  using std::string_view_literals::operator""sv;
  const std::string signature = SignatureOf(*file);
  if (IsSafetensors(signature)) return ReadSafetensors(file);
  if (IsJsonObject(signature)) return ReadSharded(*file);
  if (signature.starts_with(kNpyMagic)) return LoneArray(ReadNpy(file));
  if (signature.starts_with("PK")) return ReadNpz(file);
  if (signature.starts_with(kMxnetMagic)) return ReadMxnetParams(file);
  if (signature.starts_with("\0\0"sv)) return LoneArray(ReadIdx(file));
  file->Fail("it is not safetensors, .npy, .npz, MXNet .params or IDX");
}

Metadata ReadAnyMetadata(InputFile& file) {
  const std::string signature = SignatureOf(file);
  if (IsSafetensors(signature)) return ReadSafetensorsMetadata(file);
  if (IsJsonObject(signature)) return ReadShardIndex(file).metadata;
  file.Fail("it is neither safetensors nor an index of shards, and only those have metadata");
}

}  // namespace tally::internal
