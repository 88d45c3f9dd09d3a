// Stochastic rounding to bfloat16, for Adam's moments. Rounded to the nearest, a second moment
// would stall, because a step changes it by less than its last bit.
#pragma once

#include <cstdint>

#include "tally/backend/formula.h"
#include "tally/backend/philox.h"

namespace tally::internal {

// A word for each element in each step. Its upper half is added to the bits that the moments are
// about to lose, which makes the rounding unbiased. If their sum is NaN they get none, because a
// carry could turn a NaN into a number.
//
// That needs only an element's words to be uniform, and independent from step to step. So a step
// draws one word, and the elements count on from it, which costs far less than a word for each. The
// words depend on neither the seed nor the parameter, so a checkpoint has nothing to add for them.
struct RoundingNoise {
  static constexpr uint32_t kStride = 0x9E3779B9;  // The golden ratio spreads neighbours evenly.

  TALLY_FORMULA static RoundingNoise OfStep(int64_t step) {
    return {Philox({.stream = ~uint64_t{0}}, step).words[0]};  // No runtime reaches that stream.
  }

  // Elements count in the order of their parameter's memory.
  TALLY_FORMULA uint32_t At(int64_t element) const {
    return first + static_cast<uint32_t>(element) * kStride;
  }

  uint32_t first;
};

}  // namespace tally::internal
