#include "tests/backend/emulated_kernels.h"

#include <bit>
#include <cstdint>
#include <cstring>

#include "gtest/gtest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/backend/emulated_kernels.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/mixed_pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
namespace mixed {
namespace {

// The arithmetic relies on FlushDenormals. A double holds the product of two bfloat16 exactly, and
// is wide enough that rounding their sum with a float twice gives what a fused multiply-add does.
struct Emulation {
  static constexpr int kWords = kRegisterWords;

  struct Register {
    float words[kWords];
  };

  // A register's words, as the two terms of each.
  struct Terms {
    explicit Terms(const Register& pairs = {}) {
      uint32_t words[kWords], halves[2][kWords];
      std::memcpy(words, &pairs, sizeof(words));
      for (int i = 0; i < kWords; ++i) {
        halves[0][i] = words[i] << 16;
        halves[1][i] = words[i] & 0xFFFF0000;
      }
      std::memcpy(lower, halves[0], sizeof(lower));
      std::memcpy(upper, halves[1], sizeof(upper));
    }

    float lower[kWords], upper[kWords];
  };

  static Register Broadcast(float word) {
    Register x;
    for (float& lane : x.words) lane = word;
    return x;
  }
  static Register LoadFirst(const float* from, int64_t count) {
    Register x{};
    std::memcpy(&x, from, count * sizeof(float));
    return x;
  }
  static void StoreFirst(const Register& x, int64_t count, float* to) {
    std::memcpy(to, &x, count * sizeof(float));
  }
  static Register Load(const float* from) { return LoadFirst(from, kWords); }
  static void Store(const Register& x, float* to) { StoreFirst(x, kWords, to); }

  // VCVTNEPS2BF16.
  template <typename Halves>
  static hn::Vec<Halves> Narrow(Halves halves, const float* from) {
    uint16_t rounded[hn::MaxLanes(Halves())];
    for (uint16_t& half : rounded) {
      const auto bits = std::bit_cast<uint32_t>(*from);
      half = (bits & 0x7F800000) == 0 ? bits >> 16 & 0x8000 : BFloat16(*from).bits;
      ++from;
    }
    return hn::LoadU(halves, rounded);
  }

  // VDPBF16PS.
  static Register AddPairs(Register sums, const Register& a, const Register& b) {
    const Terms x(a), y(b);
    for (int i = 0; i < kWords; ++i) {
      sums.words[i] = static_cast<float>(sums.words[i] + double{x.upper[i]} * y.upper[i]);
      sums.words[i] = static_cast<float>(sums.words[i] + double{x.lower[i]} * y.lower[i]);
    }
    return sums;
  }

  // Each thread has its own tiles, and faults if it uses them without a configuration.
  static inline thread_local bool configured = false;
  static inline thread_local Register tiles[8][kWords];

  static Register* Tile(int index) {
    EXPECT_TRUE(configured);
    return tiles[index];
  }

  // LDTILECFG, which here takes only tiles of the largest size.
  static void Configure(const TileConfiguration& configuration) {
    uint8_t expected[64] = {1};
    for (int tile = 0; tile < 8; ++tile) {
      expected[16 + 2 * tile] = sizeof(Register);
      expected[48 + tile] = kWords;
    }
    EXPECT_EQ(std::memcmp(&configuration, expected, sizeof(expected)), 0);
    EXPECT_FALSE(configured) << "the tiles were not released";
    std::memset(tiles, 0, sizeof(tiles));
    configured = true;
  }

  static void Release() { configured = false; }

  template <int kTile>
  static void ZeroTile() {
    std::memset(Tile(kTile), 0, sizeof(tiles[0]));
  }

  template <int kTile>
  static void LoadTile(const float* from, int64_t stride) {
    Register* tile = Tile(kTile);
    for (int row = 0; row < kWords; ++row) tile[row] = Load(from + row * stride);
  }

  template <int kTile>
  static void StoreTile(float* to, int64_t stride) {
    const Register* tile = Tile(kTile);
    for (int row = 0; row < kWords; ++row) Store(tile[row], to + row * stride);
  }

  template <int kSums, int kA, int kB>
  static void AddTileProduct() {
    static_assert(kSums != kA && kSums != kB && kA != kB);
    AddProduct(Tile(kSums), Tile(kA), Tile(kB));
  }

  // TDPBF16PS sums the lower terms and the upper ones apart, from zero.
  static void AddProduct(Register* sums, const Register* a, const Register* b) {
    Terms y[kWords];
    for (int k = 0; k < kWords; ++k) y[k] = Terms(b[k]);
    for (int m = 0; m < kWords; ++m) {
      const Terms x(a[m]);
      for (int n = 0; n < kWords; ++n) {
        float lower = 0, upper = 0;
        for (int k = 0; k < kWords; ++k) {
          lower = static_cast<float>(lower + double{x.lower[k]} * y[k].lower[n]);
          upper = static_cast<float>(upper + double{x.upper[k]} * y[k].upper[n]);
        }
        sums[m].words[n] += lower + upper;
      }
    }
  }
};

}  // namespace
}  // namespace mixed

const MixedKernel* EmulatedPairsOnTarget() { return &mixed::kPairKernel<mixed::Emulation>; }
const MixedKernel* EmulatedTilesOnTarget() { return &mixed::kTileKernel<mixed::Emulation>; }
#else
const MixedKernel* EmulatedPairsOnTarget() { return nullptr; }
const MixedKernel* EmulatedTilesOnTarget() { return nullptr; }
#endif

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(EmulatedPairsOnTarget);
HWY_EXPORT(EmulatedTilesOnTarget);

const MixedKernel* EmulatedPairKernel() { return HWY_DYNAMIC_DISPATCH(EmulatedPairsOnTarget)(); }
const MixedKernel* EmulatedTileKernel() { return HWY_DYNAMIC_DISPATCH(EmulatedTilesOnTarget)(); }

}  // namespace tally::internal
#endif
