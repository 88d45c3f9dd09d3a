// Philox, for the library's own kernels.
#pragma once

#include <cstdint>

#include "tally/backend/formula.h"
#include "tally/backend/random_words.h"

namespace tally::internal {

// A whole block as a fraction of `width`. With 64 bits, a wide range would be visibly uneven.
TALLY_FORMULA uint64_t Below(uint64_t width, const RandomBlock& block) {
  __uint128_t product = 0;
  for (const uint32_t word : block.words) product = (product + __uint128_t{width} * word) >> 32;
  return static_cast<uint64_t>(product);
}

}  // namespace tally::internal
