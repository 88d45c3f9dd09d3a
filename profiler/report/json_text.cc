#include "tally/profiler/report/json_text.h"

#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"

namespace tally::internal {

std::string JsonText(std::string_view text) {
  const std::string quoted = nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                                       nlohmann::json::error_handler_t::replace);
  return absl::StrReplaceAll(quoted, {{"<", "\\u003c"}});
}

std::string ValidUtf8(std::string_view text) { return nlohmann::json::parse(JsonText(text)); }

}  // namespace tally::internal
