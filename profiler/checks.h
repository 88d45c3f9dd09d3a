// Assertions on a memory profile, for any test framework. Each takes the rows of Profiler::Live,
// AtPeak or GluonRows, and throws an Error that says what is wrong.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "tally/profiler/allocation.h"

namespace tally::checks {

// `path` is the scope and the name: "mlp:dense0:weight". A parameter shares its path with its
// gradient and optimizer state, which `role` tells apart.
void RequireRow(std::span<const Allocation> rows, std::string_view path, size_t requested_bytes,
                std::optional<Role> role = std::nullopt);

// A row is unknown if it was made outside every block and ProfilerScope.
void RequireNoneUnknown(std::span<const Allocation> rows);

// A golden file has a line for each row, with all but its source, so moving code does not change
// it. Order does not count. A file that cannot be read or written is an IoError.
void RequireGolden(std::span<const Allocation> rows, const std::filesystem::path& file);
void WriteGolden(std::span<const Allocation> rows, const std::filesystem::path& file);

}  // namespace tally::checks
