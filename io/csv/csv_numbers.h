#pragma once

#include <optional>
#include <string_view>

namespace tally::internal {

bool IsMissingCsvCell(std::string_view cell);

// The cell's value if the decimal mark is `mark`, a point or a comma. The other of the two, a
// space or an apostrophe may group thousands.
std::optional<double> ParseCsvNumber(std::string_view cell, char mark);

// With either mark.
bool IsCsvNumber(std::string_view cell);

// A number with a percent or currency sign.
bool IsCsvAmount(std::string_view cell);

}  // namespace tally::internal
