// Philox (backend/philox.h), with one block in each lane.

// Highway includes this once for each target.
#if defined(TALLY_PHILOX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_PHILOX_INL_H_
#undef TALLY_PHILOX_INL_H_
#else
#define TALLY_PHILOX_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "tally/backend/cpu/simd/simd-inl.h"
#include "tally/backend/philox.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

using WordTag = hn::RebindToUnsigned<FloatTag>;
using Words = hn::Vec<WordTag>;

#if HWY_TARGET == HWY_SCALAR

inline constexpr int64_t kBlocksAtOnce = 1;

inline void StoreBlocks(RandomKey key, uint64_t first_block, uint32_t* to) {
  std::ranges::copy(Philox(key, first_block).words, to);
}

#else

struct WideProduct {
  Words high;
  Words low;
};

HWY_INLINE WideProduct MultiplyWide(Words x, uint32_t multiplier) {
  const WordTag d;
  const Words factor = hn::Set(d, multiplier);
  const auto pairs = hn::BitCast(hn::RepartitionToWide<WordTag>(), x);
  const auto even = hn::MulEven(x, factor);
  const auto odd = hn::MulEven(hn::BitCast(d, hn::ShiftRight<32>(pairs)), factor);
  return {.high = hn::OddEven(hn::BitCast(d, odd), hn::BitCast(d, hn::ShiftRight<32>(even))),
          .low = hn::OddEven(hn::BitCast(d, hn::ShiftLeft<32>(odd)), hn::BitCast(d, even))};
}

// `first_block` is a multiple of the number of lanes, so the lanes share their counters' high word.
struct BlockLanes {
  HWY_INLINE BlockLanes(RandomKey key, uint64_t first_block)
      : x0(hn::Add(hn::Set(WordTag(), LowWord(first_block)), hn::Iota(WordTag(), 0))),
        x1(hn::Set(WordTag(), HighWord(first_block))),
        x2(hn::Set(WordTag(), LowWord(key.stream))),
        x3(hn::Set(WordTag(), HighWord(key.stream))) {}

  HWY_INLINE void Round(Words key0, Words key1) {
    const WideProduct first = MultiplyWide(x0, kPhiloxMultiplier0);
    const WideProduct second = MultiplyWide(x2, kPhiloxMultiplier1);
    x0 = hn::Xor(second.high, hn::Xor(x1, key0));
    x1 = second.low;
    x2 = hn::Xor(first.high, hn::Xor(x3, key1));
    x3 = first.low;
  }

  Words x0, x1, x2, x3;
};

// Each round waits for the one before, so two vectors of blocks take turns.
inline constexpr int64_t kBlocksAtOnce = 2 * kFloatLanes;

inline void StoreBlocks(RandomKey key, uint64_t first_block, uint32_t* to) {
  const WordTag d;
  BlockLanes a(key, first_block);
  BlockLanes b(key, first_block + kFloatLanes);
  for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
    const Words key0 = hn::Set(d, LowWord(key.seed) + round * kPhiloxKeyStep0);
    const Words key1 = hn::Set(d, HighWord(key.seed) + round * kPhiloxKeyStep1);
    a.Round(key0, key1);
    b.Round(key0, key1);
  }
  hn::StoreInterleaved4(a.x0, a.x1, a.x2, a.x3, d, to);
  hn::StoreInterleaved4(b.x0, b.x1, b.x2, b.x3, d, to + PhiloxBlock::kWords * kFloatLanes);
}

#endif

// Calls body(first, count, words) for successive tiles of the words [begin, end) of a sequence.
// A tile's words are aligned, and can be read up to the next multiple of four vectors.
template <typename Body>
HWY_INLINE void ForEachRandomTile(RandomKey key, int64_t begin, int64_t end, const Body& body) {
  constexpr int64_t kTileSize = 512;
  HWY_ALIGN uint32_t words[kTileSize];
  constexpr int64_t kWordsAtOnce = PhiloxBlock::kWords * kBlocksAtOnce;
  for (int64_t first = begin - begin % kWordsAtOnce; first < end; first += kTileSize) {
    const int64_t count = std::min(kTileSize, end - first);
    for (int64_t i = 0; i < count; i += kWordsAtOnce) {
      StoreBlocks(key, (first + i) / PhiloxBlock::kWords, words + i);
    }
    const int64_t skipped = std::max<int64_t>(begin - first, 0);
    if (skipped > 0) std::copy(words + skipped, words + count, words);
    body(first + skipped, count - skipped, words);
  }
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
