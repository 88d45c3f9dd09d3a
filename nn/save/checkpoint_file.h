#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tally/nn/save/weights_file.h"

namespace tally::internal {

// Each tracked thing's arrays, under its name.
using CheckpointParts = std::map<std::string, HostArrays>;

// A safetensors file with the keys "name/key", and a version and a checksum in its metadata.
void WriteCheckpoint(const std::filesystem::path& path, CheckpointParts parts);
CheckpointParts ReadCheckpoint(const std::filesystem::path& path);

}  // namespace tally::internal
