// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3"
// (2011). A key's sequence of 32-bit words is its blocks, in order.
#pragma once

#include <cstdint>

#include "tally/base/random_key.h"

#ifdef __CUDACC__
#define TALLY_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TALLY_HOST_DEVICE [[gnu::always_inline]] inline
#endif

namespace tally {

// Four random words.
struct RandomBlock {
  static constexpr int kWords = 4;

  uint32_t words[kWords];
};

namespace internal {

inline constexpr int kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85;

TALLY_HOST_DEVICE uint32_t LowWord(uint64_t x) { return static_cast<uint32_t>(x); }
TALLY_HOST_DEVICE uint32_t HighWord(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

TALLY_HOST_DEVICE RandomBlock Philox(RandomKey key, uint64_t block) {
  RandomBlock x = {{LowWord(block), HighWord(block), LowWord(key.stream), HighWord(key.stream)}};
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

}  // namespace internal

// Uniform words that depend on the arguments alone, on the host and in a CUDA kernel alike.
TALLY_HOST_DEVICE RandomBlock RandomWords(RandomKey key, uint64_t counter) {
  return internal::Philox(key, counter);
}

}  // namespace tally

#undef TALLY_HOST_DEVICE
