#pragma once

#include <cstdint>

namespace tally {

// Selects a sequence of random words: `seed` is Philox's key, and `stream` the upper half of its
// counter. The lower half counts an array's elements, so no two calls can share a number.
struct RandomKey {
  uint64_t seed = 0;
  uint64_t stream = 0;

  bool operator==(const RandomKey&) const = default;
};

}  // namespace tally
