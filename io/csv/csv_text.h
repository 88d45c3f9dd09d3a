#pragma once

#include <string>
#include <string_view>

#include "tally/io/input_file.h"

namespace tally::internal {

// All of `file` as UTF-8, without a byte-order mark and with "\n" for every line end.
std::string ReadCsvText(InputFile& file);

// What spellings of one word have in common: no case, no last period, no full-width letters, and
// Latin-1's accents apart from their letters.
std::string FoldCsvSpelling(std::string_view word);

}  // namespace tally::internal
