#pragma once

#include <string_view>

#include "tally/io/formats/array_file.h"
#include "tally/io/input_file.h"

namespace tally::internal {

inline constexpr std::string_view kMxnetMagic{"\x12\x01\0\0\0\0\0\0", 8};

// Reads all of `file` as MXNet 1's list of arrays: their records, then their names if they have
// any.
ArrayFile ReadMxnetParams(InputFile& file);

}  // namespace tally::internal
