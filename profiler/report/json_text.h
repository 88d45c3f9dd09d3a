#pragma once

#include <string>
#include <string_view>

namespace tally::internal {

// A JSON string, quotes included, that is also safe inside an HTML script element. Bytes that are
// not UTF-8 become U+FFFD.
std::string JsonText(std::string_view text);

// `text` with that same replacement, and nothing else changed.
std::string ValidUtf8(std::string_view text);

}  // namespace tally::internal
