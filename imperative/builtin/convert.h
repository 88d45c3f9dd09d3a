#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "tally/backend/formula.h"

namespace tally::internal {

// One element of a CopyOp.
template <typename To, typename From>
TALLY_FORMULA To Convert(From value) {
  if constexpr (std::integral<To> && !std::same_as<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if constexpr (std::floating_point<From>) {
      // The largest To may round up to the first From that is too large, but never down.
      if (value >= static_cast<From>(Limits::max())) return Limits::max();
      if (value <= static_cast<From>(Limits::min())) return Limits::min();
      if (std::isnan(value)) return 0;
    } else {
      return static_cast<To>(std::clamp<int64_t>(value, Limits::min(), Limits::max()));
    }
  }
  return static_cast<To>(value);
}

}  // namespace tally::internal
