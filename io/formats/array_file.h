// The formats of files of arrays. A reader checks all of its file, and keeps none of the values.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tally/io/formats/stored_values.h"

namespace tally::internal {

using StoredArrays = std::map<std::string, StoredArray>;
using Metadata = std::map<std::string, std::string>;

// What a file of arrays holds. Only safetensors and its index have metadata.
struct ArrayFile {
  StoredArrays arrays;
  Metadata metadata;
};

// How a file is written: `header`, and then the row-major values of the arrays with these keys.
struct FileLayout {
  std::string header;
  std::vector<std::string> keys;
};

// Any of the formats below, told by content. An index of shards is read with its shards.
ArrayFile ReadAnyFormat(const SharedFile& file);

// Reads only the header. Fails for a format that has no metadata.
Metadata ReadAnyMetadata(InputFile& file);

// IDX, the format of MNIST: two zero bytes, an element type, a rank, then 32-bit sizes and the
// values, both big-endian.
StoredArray ReadIdx(const SharedFile& file);

inline constexpr std::string_view kMxnetMagic{"\x12\x01\0\0\0\0\0\0", 8};

// MXNet 1's list of arrays: their records, then their names if they have any.
ArrayFile ReadMxnetParams(const SharedFile& shared);

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// NumPy's .npy: a version, a Python dictionary as text, then the values.
StoredArray ReadNpy(const SharedFile& file);

// Throws InvalidArgument for metadata, or for other than one array.
FileLayout NpyLayout(const std::filesystem::path& path, const ArrayFile& content);

// A zip archive of .npy files, keyed by their names less that extension. Members of text are left
// out.
ArrayFile ReadNpz(const SharedFile& shared);

// Safetensors: a 64-bit length, a JSON header that long, then the values.
ArrayFile ReadSafetensors(const SharedFile& shared);

// Reads only the header.
Metadata ReadSafetensorsMetadata(InputFile& file);

// Throws InvalidArgument for the key "__metadata__", and for text that is not UTF-8. Warns, once
// for each extension, if `path` has that of another format.
FileLayout SafetensorsLayout(const std::filesystem::path& path, const ArrayFile& content);

// Hugging Face's model.safetensors.index.json.
struct ShardIndex {
  std::map<std::string, std::string> shards;  // By an array's key, a file's name without a folder.
  Metadata metadata;
};

// Reads none of the shards.
ShardIndex ReadShardIndex(InputFile& file);

}  // namespace tally::internal
