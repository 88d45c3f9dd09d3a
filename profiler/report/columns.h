#pragma once

#include <span>
#include <string>
#include <vector>

namespace tally::internal {

using TextRow = std::vector<std::string>;

// The first column, which may hold any UTF-8, to the left, and the others to the right.
std::string AlignColumns(std::span<const TextRow> rows);

}  // namespace tally::internal
