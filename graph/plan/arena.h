#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tally::internal {

// So many bytes, from time `first` to time `last`, both included.
struct Interval {
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
  bool needs_arena = false;  // Whether it may not lie in a lender.
};

struct Packing {
  struct Place {
    size_t lender = 0;  // The number of lenders stands for the arena.
    size_t offset = 0;
  };

  std::vector<Place> places;  // By interval.
  size_t arena_bytes = 0;
};

// Gives `intervals` aligned places that do not overlap while they live. Each of `lenders` is a
// buffer that exists anyway, and has room to lend outside its own interval. All times are below
// `times`.
Packing PackIntervals(std::span<const Interval> intervals, std::span<const Interval> lenders,
                      size_t times, size_t alignment);

// What an interval takes in an arena.
size_t Footprint(size_t bytes, size_t alignment);

}  // namespace tally::internal
