#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "tally/base/tensor_spec.h"
#include "tally/storage/rounding.h"

namespace tally::internal {

// How one pool rounds requests up.
class ChunkSizes {
 public:
  static constexpr size_t kPage = size_t{4} << 10;  // Nominal, so that books are alike everywhere.

  ChunkSizes(PoolRounding rounding, size_t alignment, bool on_gpu = false)
      : rounding_(rounding), alignment_(alignment), on_gpu_(on_gpu) {}

  // It is never 0, because an empty array needs a chunk's variable too.
  size_t For(size_t bytes) const {
    bytes = std::max<size_t>(bytes, 1);
    if (rounding_ != PoolRounding::kSizeClasses) [[unlikely]]
      return AsMxnetRounds(bytes);
    return WithDriverPages(AlignUp(bytes, std::max(alignment_, std::bit_floor(bytes) / 8)));
  }

  // An arena gets no size class, which could cost more than its plan saves.
  size_t ForArena(size_t bytes) const {
    if (rounding_ != PoolRounding::kSizeClasses) return For(bytes);
    return WithDriverPages(AlignUp(bytes, alignment_));
  }

 private:
  static constexpr size_t kLargePage = size_t{2} << 20;

  // NVIDIA's driver packs allocations of up to half a page, and gives each larger one whole pages.
  size_t WithDriverPages(size_t size) const {
    return on_gpu_ && size > kLargePage / 2 ? AlignUp(size, kLargePage) : size;
  }

  // MXNet's books ignore the driver's pages.
  [[gnu::noinline]] size_t AsMxnetRounds(size_t bytes) const {
    constexpr size_t kLastPowerOfTwo = size_t{16} << 20;
    if (rounding_ == PoolRounding::kUnpooled) return bytes;
    if (rounding_ == PoolRounding::kNaive)
      return AlignUp(bytes, bytes > kLargePage ? kLargePage : kPage);
    return AlignUp(bytes, std::clamp(std::bit_ceil(bytes), kPage, kLastPowerOfTwo));
  }

  PoolRounding rounding_;
  size_t alignment_;
  bool on_gpu_;
};

}  // namespace tally::internal
