#pragma once

#include <cstdint>
#include <string_view>

#include "tally/base/message.h"

namespace tally::internal {

// Returns a size that a layer's constructor was given. `what` names both: "Lstm: hidden".
inline int64_t AtLeastOne(int64_t size, std::string_view what) {
  if (size < 1) Reject(what, " is ", size, ", but must be at least 1");
  return size;
}

}  // namespace tally::internal
