// What Linux lets this process use. `root` is the folder that holds proc/ and the cgroups' mounts.
// A file that is missing or not understood sets no limit.
#pragma once

#include <cstddef>
#include <filesystem>

namespace tally::internal {

// As AvailableMemory.
size_t AvailableMemoryUnder(const std::filesystem::path& root);

// The least CPU quota of the process's cgroups, in cores and rounded up. INT_MAX without one.
int CpuQuotaUnder(const std::filesystem::path& root);

}  // namespace tally::internal
