#include "tally/io/load.h"

#include <array>
#include <set>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tally/base/message.h"
#include "tally/io/formats/array_file.h"
#include "tally/ops/creation.h"

namespace tally::internal {
namespace {

// Enough to tell the formats apart. A shorter file is padded with zeros.
std::string SignatureOf(const std::filesystem::path& path) {
  std::array<uint8_t, 9> bytes{};
  InputFile(path).ReadSome(bytes);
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
    InputFile file(path);
    if (!IsSafetensors(SignatureOf(path))) file.Fail("it is not safetensors");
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

ArrayFile LoneArray(HostArray array) {
  ArrayFile content;
  content.arrays.emplace("0", std::move(array));
  return content;
}

ArrayFile ReadByContent(const std::filesystem::path& path) {
  using std::string_view_literals::operator""sv;
  const std::string signature = SignatureOf(path);
  InputFile file(path);
  if (IsSafetensors(signature)) return ReadSafetensors(file);
  if (IsJsonObject(signature)) return ReadSharded(file);
  if (signature.starts_with(kNpyMagic)) return LoneArray(ReadNpy(file));
  if (signature.starts_with("PK")) return ReadNpz(file);
  if (signature.starts_with(kMxnetMagic)) return ReadMxnetParams(file);
  if (signature.starts_with("\0\0"sv)) return LoneArray(ReadIdx(file));
  file.Fail("it is not safetensors, .npy, .npz, MXNet .params or IDX");
}

}  // namespace

ArrayFile ReadArrayFile(const std::filesystem::path& path) {
  return ReadWithinMemory(path, [&] { return ReadByContent(path); });
}

HostArray ToHost(const NDArray& array) {
  return VisitDType(array.dtype(), [&]<typename T>() -> HostArray {
    const auto values = array.ToVector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>>();
    const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
    return {array.dtype(), array.shape(), {bytes, bytes + values.size() * sizeof(T)}};
  });
}

NDArray ToDevice(const Device& device, const HostArray& array, const Name& name) {
  return FromHost(device, array.dtype, array.bytes.data(), array.bytes.size() / SizeOf(array.dtype),
                  array.shape, name);
}

}  // namespace tally::internal

namespace tally::io {

std::map<std::string, NDArray> Load(const Device& device, const std::filesystem::path& path,
                                    const Name& name) {
  internal::ArrayFile content = internal::ReadArrayFile(path);
  const bool lone = content.arrays.size() == 1;
  const std::string given(name.text().view());
  const auto row_name = [&](const std::string& key) {
    if (!given.empty()) return lone ? given : given + "." + key;
    return lone && key == "0" ? path.filename().string() : key;
  };

  std::map<std::string, NDArray> arrays;
  while (!content.arrays.empty()) {
    // Taken out, so that the host's copy goes as soon as the device has its own.
    const auto entry = content.arrays.extract(content.arrays.begin());
    arrays.emplace(entry.key(), internal::ToDevice(device, entry.mapped(),
                                                   Name(row_name(entry.key()), name.where())));
  }
  return arrays;
}

std::map<std::string, std::string> LoadMetadata(const std::filesystem::path& path) {
  return internal::ReadWithinMemory(path, [&] {
    const std::string signature = internal::SignatureOf(path);
    internal::InputFile file(path);
    if (internal::IsSafetensors(signature)) return internal::ReadSafetensorsMetadata(file);
    if (internal::IsJsonObject(signature)) return internal::ReadShardIndex(file).metadata;
    file.Fail("it is neither safetensors nor an index of shards, and only those have metadata");
  });
}

void Save(const std::filesystem::path& path, const std::map<std::string, NDArray>& arrays,
          const std::map<std::string, std::string>& metadata) {
  if (path.extension() == ".npy") {
    if (!metadata.empty()) {
      internal::Reject("cannot write ", path.string(),
                       ": a .npy holds no metadata; use .safetensors");
    }
    if (arrays.size() != 1) {
      internal::Reject("cannot write ", path.string(), ": a .npy holds one array, not ",
                       arrays.size());
    }
    return internal::WriteNpy(path, internal::ToHost(arrays.begin()->second));
  }
  internal::ArrayFile content{.metadata = metadata};
  content.metadata.insert(internal::kPyTorchFormat);
  for (const auto& [key, array] : arrays) content.arrays.emplace(key, internal::ToHost(array));
  internal::WriteSafetensors(path, content);
}

}  // namespace tally::io
