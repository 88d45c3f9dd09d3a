#pragma once

#include <filesystem>
#include <iosfwd>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace tally::internal {

using WriteContents = absl::FunctionRef<void(std::ostream&)>;

// Gives the file at `path` exactly what `write` puts in the stream, which goes to the disk as it
// comes. If writing fails it throws IoError, and what `write` throws passes through; either way the
// file is as it was. A reader sees the old file or the new one, never a part. Links are followed,
// and permissions are kept. The stream has the classic locale, and cannot seek.
void WriteFile(const std::filesystem::path& path, WriteContents write);

void WriteFile(const std::filesystem::path& path, std::string_view contents);

}  // namespace tally::internal
