#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "tally/backend/cpu/simd/convert.h"
#include "tally/imperative/builtin/basic_ops.h"

namespace tally::internal {

// Convert, for each element of a run.
template <typename To, typename From>
void ConvertRun(const From* from, int64_t size, To* to) {
  if constexpr (std::same_as<To, From>) {
    std::copy_n(from, size, to);
  } else if constexpr (std::same_as<To, float> && std::same_as<From, BFloat16>) {
    WidenFloats(from, size, to);
  } else if constexpr (std::same_as<To, BFloat16> && std::same_as<From, float>) {
    NarrowFloats(from, size, to);
  } else {
    std::transform(from, from + size, to, [](From value) { return Convert<To>(value); });
  }
}

}  // namespace tally::internal
