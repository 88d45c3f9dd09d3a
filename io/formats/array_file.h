#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tally/io/host_array.h"
#include "tally/ndarray/ndarray.h"

namespace tally::internal {

// All that a file of arrays holds. Only safetensors has metadata.
struct ArrayFile {
  std::map<std::string, HostArray> arrays;
  std::map<std::string, std::string> metadata;
};

// Reads any format that io::Load does, told by content. Throws IoError unless all of it is sound.
ArrayFile ReadArrayFile(const std::filesystem::path& path);

// Atomic. Throws InvalidArgument for the key "__metadata__", and for text that is not UTF-8.
void WriteSafetensors(const std::filesystem::path& path, const ArrayFile& content);

// Waits, and throws where ToVector does.
HostArray ToHost(const NDArray& array);

NDArray ToDevice(const Device& device, const HostArray& array, const Name& name);

}  // namespace tally::internal
