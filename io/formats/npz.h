#pragma once

#include "tally/io/formats/array_file.h"
#include "tally/io/input_file.h"

namespace tally::internal {

// Reads `file` as a zip archive of .npy files, keyed by their names less that extension.
ArrayFile ReadNpz(const InputFile& file);

}  // namespace tally::internal
