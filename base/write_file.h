#pragma once

#include <filesystem>
#include <string_view>

namespace tally::internal {

// Gives the file at `path` exactly `contents`, or throws IoError and leaves it as it was. A reader
// sees the old file or the new one, never a part. Links are followed, and permissions are kept.
void WriteFile(const std::filesystem::path& path, std::string_view contents);

}  // namespace tally::internal
