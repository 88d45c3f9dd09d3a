#pragma once

#include "tally/io/formats/array_file.h"
#include "tally/io/input_file.h"

namespace tally::internal {

// Reads all of `file` as safetensors: a 64-bit length, a JSON header that long, then the values.
ArrayFile ReadSafetensors(InputFile& file);

}  // namespace tally::internal
