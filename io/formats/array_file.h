// Files of arrays: any that Tally reads, and then each format by itself.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tally/io/input_file.h"
#include "tally/ndarray/ndarray.h"

namespace tally::internal {

// What a format's reader returns: row-major values in this machine's byte order, on no device yet.
struct HostArray {
  DType dtype;
  Shape shape;
  std::vector<uint8_t> bytes;
  bool had_odd_bools = false;  // The file had other bytes than 0 and 1, which were read as 1.
};

// All that a file of arrays holds. Only safetensors and its index have metadata.
struct ArrayFile {
  std::map<std::string, HostArray> arrays;
  std::map<std::string, std::string> metadata;
};

// Reads any format that io::Load does, told by content. Throws IoError unless all of it is sound.
ArrayFile ReadArrayFile(const std::filesystem::path& path);

// Metadata without which Hugging Face's transformers refuses a file of weights.
inline constexpr std::pair<const char*, const char*> kPyTorchFormat = {"format", "pt"};

// Atomic. Throws InvalidArgument for the key "__metadata__", and for text that is not UTF-8. Warns,
// once for each extension, if `path` has that of another format.
void WriteSafetensors(const std::filesystem::path& path, const ArrayFile& content);

// Waits, and throws where ToVector does.
HostArray ToHost(const NDArray& array);

NDArray ToDevice(const Device& device, const HostArray& array, const Name& name);

// Reads all of `file` as IDX, the format of MNIST: two zero bytes, an element type, a rank, then
// 32-bit sizes and the values, both big-endian.
HostArray ReadIdx(InputFile& file);

inline constexpr std::string_view kMxnetMagic{"\x12\x01\0\0\0\0\0\0", 8};

// Reads all of `file` as MXNet 1's list of arrays: their records, then their names if they have
// any.
ArrayFile ReadMxnetParams(InputFile& file);

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads all of `file` as NumPy's .npy: a version, a Python dictionary as text, then the values.
HostArray ReadNpy(InputFile& file);

// Atomic.
void WriteNpy(const std::filesystem::path& path, const HostArray& array);

// Reads `file` as a zip archive of .npy files, keyed by their names less that extension.
// Members of text are left out.
ArrayFile ReadNpz(const InputFile& file);

// Reads all of `file` as safetensors: a 64-bit length, a JSON header that long, then the values.
ArrayFile ReadSafetensors(InputFile& file);

// Reads only the header.
std::map<std::string, std::string> ReadSafetensorsMetadata(InputFile& file);

// Hugging Face's model.safetensors.index.json.
struct ShardIndex {
  std::map<std::string, std::string> shards;  // By an array's key, a file's name without a folder.
  std::map<std::string, std::string> metadata;
};

// Reads all of `file`, and none of the shards.
ShardIndex ReadShardIndex(InputFile& file);

}  // namespace tally::internal
