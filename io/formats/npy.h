#pragma once

#include <filesystem>
#include <string_view>

#include "tally/io/host_array.h"
#include "tally/io/input_file.h"

namespace tally::internal {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads all of `file` as NumPy's .npy: a version, a Python dictionary as text, then the values.
HostArray ReadNpy(InputFile& file);

// Atomic.
void WriteNpy(const std::filesystem::path& path, const HostArray& array);

}  // namespace tally::internal
