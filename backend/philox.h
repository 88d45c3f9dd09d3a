// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3"
// (2011). A key's sequence of 32-bit words is its blocks, in order.
#pragma once

#include <cstdint>

#include "tally/backend/formula.h"
#include "tally/base/random_key.h"

namespace tally::internal {

inline constexpr int kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85;

TALLY_FORMULA uint32_t LowWord(uint64_t x) { return static_cast<uint32_t>(x); }
TALLY_FORMULA uint32_t HighWord(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

struct PhiloxBlock {
  static constexpr int kWords = 4;

  uint32_t words[kWords];
};

TALLY_FORMULA PhiloxBlock Philox(RandomKey key, uint64_t block) {
  PhiloxBlock x = {{LowWord(block), HighWord(block), LowWord(key.stream), HighWord(key.stream)}};
  for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
    const uint32_t key0 = LowWord(key.seed) + round * kPhiloxKeyStep0;
    const uint32_t key1 = HighWord(key.seed) + round * kPhiloxKeyStep1;
    const uint64_t first = uint64_t{kPhiloxMultiplier0} * x.words[0];
    const uint64_t second = uint64_t{kPhiloxMultiplier1} * x.words[2];
    x = {{HighWord(second) ^ x.words[1] ^ key0, LowWord(second),
          HighWord(first) ^ x.words[3] ^ key1, LowWord(first)}};
  }
  return x;
}

// A whole block as a fraction of `width`. With 64 bits, a wide range would be visibly uneven.
TALLY_FORMULA uint64_t Below(uint64_t width, const PhiloxBlock& block) {
  __uint128_t product = 0;
  for (const uint32_t word : block.words) product = (product + __uint128_t{width} * word) >> 32;
  return static_cast<uint64_t>(product);
}

}  // namespace tally::internal
