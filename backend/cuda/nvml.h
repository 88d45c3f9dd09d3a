#pragma once

#include <cstddef>
#include <optional>

namespace tally::internal {

// What the driver counts for this process on a CUDA device. Empty without NVML, and where that does
// not list the process, as in a container with process numbers of its own.
std::optional<size_t> ProcessBytesOnGpu(int index);

}  // namespace tally::internal
