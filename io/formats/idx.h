#pragma once

#include "tally/io/host_array.h"
#include "tally/io/input_file.h"

namespace tally::internal {

// Reads all of `file` as IDX, the format of MNIST: two zero bytes, an element type, a rank, then
// 32-bit sizes and the values, both big-endian.
HostArray ReadIdx(InputFile& file);

}  // namespace tally::internal
