// How work is spread over a GPU's threads. It follows from shapes alone, so results are the same on
// every card, and workspaces can be planned without one.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;  // Of every block. These fit with any use of registers.
inline constexpr int kMaxBlocks = 2048;    // Kernels loop over what is left.

// A thread takes this many elements at a time: a quad.
inline constexpr int kQuadSize = 4;

constexpr int64_t QuadsIn(int64_t size) { return DivideUp(size, kQuadSize); }

// At least one.
constexpr unsigned BlocksFor(int64_t items, int64_t per_block = kBlockThreads) {
  return static_cast<unsigned>(std::clamp<int64_t>(DivideUp(items, per_block), 1, kMaxBlocks));
}

// The least power of two that reaches `count`, or else `limit`.
constexpr int ThreadsFor(int64_t count, int limit) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(count, limit))));
}

// A block's threads, divided into teams that each work towards one result.
struct Teams {
  // For results that each have `items` side by side in memory. More than a warp costs barriers.
  static constexpr Teams AlongRows(int64_t items) {
    constexpr int kItemsPerThread = 4;
    return {.size = std::max(ThreadsFor(items, kWarpThreads),
                             ThreadsFor(DivideUp(items, kItemsPerThread), kBlockThreads))};
  }

  // For results whose items lie beside those of the next result, `columns` in a row.
  static constexpr Teams AlongColumns(int64_t items, int64_t columns) {
    const int spacing = ThreadsFor(columns, kWarpThreads);
    return {.size = ThreadsFor(items, kBlockThreads / spacing), .spacing = spacing};
  }

  constexpr int per_block() const { return kBlockThreads / size; }

  // Both are powers of two.
  int size = kBlockThreads;
  int spacing = 1;  // From one member's thread to the next one's. At most a warp.
};

}  // namespace tally::internal
