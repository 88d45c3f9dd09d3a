// A dry run writes no file, but remembers what it would have written, so that it can load that.
#pragma once

#include <filesystem>
#include <optional>

#include "tally/io/formats/array_file.h"
#include "tally/ndarray/runtime_state.h"

namespace tally::internal {

inline bool IsDry(const RuntimeState* runtime) {
  return runtime != nullptr && runtime->options.dry_run;
}

// Both are thread-safe.
void NoteDrySave(const RuntimeState& runtime, const std::filesystem::path& path, ArrayFile content);
std::optional<ArrayFile> FindDrySave(const RuntimeState& runtime,
                                     const std::filesystem::path& path);

}  // namespace tally::internal
