// The sizes of a product's blocks, which decide the order of its sums.

// Highway includes this once for each target.
#if defined(TALLY_GEMM_BLOCKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_GEMM_BLOCKS_INL_H_
#undef TALLY_GEMM_BLOCKS_INL_H_
#else
#define TALLY_GEMM_BLOCKS_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE::gemm {

using Problem = GemmProblem<float>;

// The packed blocks are on the stack: kBlockRows of a and kBlockColumns of b at full depth. That is
// 176 KiB, or 304 with AVX-512, whose processors have larger caches.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockRows = 48;
constexpr int64_t kBlockColumns = kLanes == 16 ? 256 : 128;
static_assert(kBlockRows % kTileRows == 0 && kBlockRows % kLanes == 0);
static_assert(kBlockColumns % kTileColumns == 0 && kPackedColumns % kTileColumns == 0);

// A block that spans no more floats than the first-level cache holds is fast enough where it lies.
constexpr int64_t kCachedFloats = 8192;

// The size of the fewest even pieces that cover `size`, in multiples of `grain` as `limit` is.
inline int64_t EvenPiece(int64_t size, int64_t limit, int64_t grain) {
  if (size <= limit) return size;
  return DivideUp(size, DivideUp(size, limit) * grain) * grain;
}

// Avoids leaving one or two rows, whose sums are too few to hide a multiply-add's latency.
inline int64_t StripRows(int64_t rows_left) {
  if (rows_left <= kTileRows) return rows_left;
  return rows_left <= kTileRows + 2 ? 4 : kTileRows;
}

// A packed factor is a series of blocks of this depth, each a row of panels.
inline int64_t PackedDepth(int64_t k) { return EvenPiece(k, kBlockDepth, 8); }

// Whether each sum is one chain, which any depth of blocks leaves the same. The error of a chain
// grows with its length, so a longer sum has a chain for each block, of a depth that k decides.
inline bool IsOneChain(const Problem& p) {
  constexpr int64_t kLongestChain = 4096;
  return p.in_order || p.k <= kLongestChain;
}

inline int64_t BlockDepth(const Problem& p, int64_t preferred) {
  return IsOneChain(p) ? preferred : PackedDepth(p.k);
}

}  // namespace tally::internal::HWY_NAMESPACE::gemm
HWY_AFTER_NAMESPACE();

#endif
