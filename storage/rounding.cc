#include "tally/storage/rounding.h"

#include <algorithm>
#include <bit>

#include "tally/base/round.h"

namespace tally::internal {

size_t ChunkSize(size_t bytes, PoolRounding rounding, size_t alignment) {
  constexpr size_t kPage = size_t{4} << 10;
  constexpr size_t kLargePage = size_t{2} << 20;
  constexpr size_t kLastPowerOfTwo = size_t{16} << 20;
  bytes = std::max<size_t>(bytes, 1);
  switch (rounding) {
    case PoolRounding::kSizeClasses:
      return AlignUp(bytes, std::max(alignment, std::bit_floor(bytes) / 8));
    case PoolRounding::kNaive:
      return AlignUp(bytes, bytes > kLargePage ? kLargePage : kPage);
    case PoolRounding::kRound:
      return AlignUp(bytes, std::clamp(std::bit_ceil(bytes), kPage, kLastPowerOfTwo));
    case PoolRounding::kUnpooled:
      break;
  }
  return bytes;
}

}  // namespace tally::internal
