#include "tally/backend/cpu/strided_loop.h"

#include <algorithm>
#include <cstdint>

#include "tally/backend/loop_nest.h"

namespace tally::internal {
namespace {

constexpr int64_t kBlock = 32;
constexpr int kTo = 0;
constexpr int kFrom = 1;

// Through a buffer: lines that are a power of two apart would evict each other before their reuse.
template <typename T>
void TransposeBlock(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                    int64_t to_stride) {
  T block[kBlock][kBlock];
  for (int64_t j = 0; j < columns; ++j) std::copy_n(from + j * from_stride, rows, block[j]);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) to[i * to_stride + j] = block[j][i];
  }
}

// `to` is contiguous along loop 0, its columns, and `from` along loop `across`, the rows of `to`.
template <typename T>
void TransposeNest(const T* from, T* to, const LoopNest& nest, int across,
                   const Parallel& parallel) {
  LoopNest blocks = nest;
  for (const int loop : {0, across}) {
    blocks.sizes[loop] = DivideUp(nest.sizes[loop], kBlock);
    for (Strides& strides : blocks.strides) strides[loop] *= kBlock;
  }
  int64_t count = 1;
  int64_t per_band = 1;  // Blocks that are visited before loop `across` advances.
  for (int loop = 0; loop < blocks.depth; ++loop) {
    if (loop == across) per_band = count;
    count *= blocks.sizes[loop];
  }

  parallel.ForRanges(count, kElementwiseGrain / (kBlock * kBlock), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i / per_band % blocks.sizes[across] * kBlock;
      const int64_t column = i % blocks.sizes[0] * kBlock;
      TransposeBlock(from + blocks.Offset(kFrom, i), nest.strides[kFrom][0],
                     std::min(kBlock, nest.sizes[across] - row),
                     std::min(kBlock, nest.sizes[0] - column), to + blocks.Offset(kTo, i),
                     nest.strides[kTo][across]);
    }
  });
}

}  // namespace

bool TryTranspose(const TensorView& from, const TensorView& to, const Parallel& parallel) {
  if (to.size() < kBlock * kBlock) return false;
  const LoopNest nest(to, {&from, 1});
  if (nest.strides[kTo][0] != 1 || nest.strides[kFrom][0] <= 1) return false;
  for (int across = 1; across < nest.depth; ++across) {
    if (nest.strides[kFrom][across] != 1) continue;
    VisitDType(to.dtype, [&]<typename T>() {
      TransposeNest(from.As<T>(), to.As<T>(), nest, across, parallel);
    });
    return true;
  }
  return false;
}

}  // namespace tally::internal
