#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

namespace tally::internal {

// Eight steps to each power of two, so under an eighth is wasted. An empty array gets the smallest
// class too: it needs a chunk for the sake of the chunk's variable.
constexpr size_t SizeClass(size_t bytes, size_t alignment) {
  const size_t step = std::max(alignment, std::bit_floor(bytes) / 8);
  return (std::max<size_t>(bytes, 1) + step - 1) & ~(step - 1);
}

}  // namespace tally::internal
