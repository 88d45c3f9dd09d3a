#pragma once

#include <nlohmann/json.hpp>
#include <ostream>

namespace tally::command {

using Json = nlohmann::ordered_json;

// On one line. Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline void PrintJson(const Json& json, std::ostream& out) {
  out << json.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace tally::command
