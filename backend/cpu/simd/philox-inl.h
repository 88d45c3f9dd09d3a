// Philox (backend/random_words.h), with one block in each lane.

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

using PairTag = hn::RepartitionToWide<WordTag>;
using Pairs = hn::Vec<PairTag>;

// Every other one of a vector's worth of blocks. Each word is the low half of a wide lane, where a
// product leaves it, and what the high half holds does not matter.
struct BlockLanes {
  // `first_block` is a multiple of the number of lanes, so they share their counters' high word.
  HWY_INLINE BlockLanes(RandomKey key, uint64_t first_block, uint32_t parity)
      : x0(hn::BitCast(PairTag(), hn::Add(hn::Set(WordTag(), LowWord(first_block) + parity),
                                          hn::Iota(WordTag(), 0)))),
        x1(hn::Set(PairTag(), HighWord(first_block))),
        x2(hn::Set(PairTag(), LowWord(key.stream))),
        x3(hn::Set(PairTag(), HighWord(key.stream))) {}

  HWY_INLINE void Round(Pairs key0, Pairs key1) {
    const WordTag d;
    const Pairs first = hn::MulEven(hn::BitCast(d, x0), hn::Set(d, kPhiloxMultiplier0));
    const Pairs second = hn::MulEven(hn::BitCast(d, x2), hn::Set(d, kPhiloxMultiplier1));
    x0 = hn::Xor(hn::ShiftRight<32>(second), hn::Xor(x1, key0));
    x1 = second;
    x2 = hn::Xor(hn::ShiftRight<32>(first), hn::Xor(x3, key1));
    x3 = first;
  }

  Pairs x0, x1, x2, x3;
};

HWY_INLINE void StoreInOrder(const BlockLanes& even, const BlockLanes& odd, uint32_t* to) {
  const WordTag d;
  const auto merged = [&](Pairs of_even, Pairs of_odd) HWY_ATTR {
    return hn::OddEven(hn::BitCast(d, hn::ShiftLeft<32>(of_odd)), hn::BitCast(d, of_even));
  };
  hn::StoreInterleaved4(merged(even.x0, odd.x0), merged(even.x1, odd.x1), merged(even.x2, odd.x2),
                        merged(even.x3, odd.x3), d, to);
}

// Each round waits for the one before, so two vectors of blocks take turns.
inline constexpr int64_t kBlocksAtOnce = 2 * kFloatLanes;

inline void StoreBlocks(RandomKey key, uint64_t first_block, uint32_t* to) {
  BlockLanes a_even(key, first_block, 0);
  BlockLanes a_odd(key, first_block, 1);
  BlockLanes b_even(key, first_block + kFloatLanes, 0);
  BlockLanes b_odd(key, first_block + kFloatLanes, 1);
  HWY_UNROLL(10)
  for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
    const Pairs key0 =
        hn::BitCast(PairTag(), hn::Set(WordTag(), LowWord(key.seed) + round * kPhiloxKeyStep0));
    const Pairs key1 =
        hn::BitCast(PairTag(), hn::Set(WordTag(), HighWord(key.seed) + round * kPhiloxKeyStep1));
    a_even.Round(key0, key1);
    a_odd.Round(key0, key1);
    b_even.Round(key0, key1);
    b_odd.Round(key0, key1);
  }
  StoreInOrder(a_even, a_odd, to);
  StoreInOrder(b_even, b_odd, to + RandomBlock::kWords * kFloatLanes);
}

#endif

// Calls body(first, count, words) for successive tiles of the words [begin, end) of a sequence.
// A tile's words are aligned, and can be read up to the next multiple of four vectors.
template <typename Body>
HWY_INLINE void ForEachRandomTile(RandomKey key, int64_t begin, int64_t end, const Body& body) {
  constexpr int64_t kTileSize = 512;
  HWY_ALIGN uint32_t words[kTileSize];
  constexpr int64_t kWordsAtOnce = RandomBlock::kWords * kBlocksAtOnce;
  for (int64_t first = begin - begin % kWordsAtOnce; first < end; first += kTileSize) {
    const int64_t count = std::min(kTileSize, end - first);
    for (int64_t i = 0; i < count; i += kWordsAtOnce) {
      StoreBlocks(key, (first + i) / RandomBlock::kWords, words + i);
    }
    const int64_t skipped = std::max<int64_t>(begin - first, 0);
    if (skipped > 0) std::copy(words + skipped, words + count, words);
    body(first + skipped, count - skipped, words);
  }
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
