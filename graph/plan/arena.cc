// From the largest down, each interval takes the lowest offset that is free for all of its life.
// Placing them in program order instead leaves holes that the backward pass, whose values grow,
// cannot use.

#include "tally/graph/plan/arena.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>

#include "tally/base/small_vector.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {
namespace {

// Disjoint ranges of bytes, in order. Those that touch are merged, which keeps the list short.
class Ranges {
 public:
  void Add(size_t begin, size_t end) {
    Range* const first = std::ranges::lower_bound(ranges_, begin, {}, &Range::end);
    Range* const last = std::ranges::upper_bound(ranges_, end, {}, &Range::begin);
    if (first == last) {
      ranges_.insert(first, Range{begin, end});
      return;
    }
    *first = {std::min(begin, first->begin), std::max(end, std::prev(last)->end)};
    ranges_.erase(std::next(first), last);
  }

  // The lowest offset from `offset` on at which `bytes` are free.
  size_t NextGap(size_t offset, size_t bytes) const {
    const Range* range = std::ranges::upper_bound(ranges_, offset, {}, &Range::end);
    for (; range != ranges_.end() && range->begin < offset + bytes; ++range) offset = range->end;
    return offset;
  }

 private:
  struct Range {
    size_t begin;
    size_t end;
  };

  SmallVector<Range, 1> ranges_;
};

// Which bytes are taken when: a segment tree over time, so a life meets O(log n) lists of ranges.
class Occupancy {
 public:
  explicit Occupancy(size_t times) : leaves_(std::bit_ceil(times)), spans_(2 * leaves_) {}

  // Returns the lowest offset from `offset` on that was free.
  size_t Take(const Interval& interval, size_t offset) {
    Split(interval);
    const size_t bytes = interval.bytes;
    for (size_t tried = SIZE_MAX; std::exchange(tried, offset) != offset;) {
      for (const size_t span : inside_) offset = spans_[span].at_some_time.NextGap(offset, bytes);
      for (const size_t span : around_) offset = spans_[span].throughout.NextGap(offset, bytes);
    }
    Mark(offset, bytes);
    return offset;
  }

  void TakeAt(size_t offset, const Interval& interval) {
    Split(interval);
    Mark(offset, interval.bytes);
  }

 private:
  struct Span {
    Ranges throughout;
    Ranges at_some_time;
  };

  void Mark(size_t offset, size_t bytes) {
    for (const size_t span : inside_) {
      spans_[span].throughout.Add(offset, offset + bytes);
      spans_[span].at_some_time.Add(offset, offset + bytes);
    }
    for (const size_t span : around_) spans_[span].at_some_time.Add(offset, offset + bytes);
  }

  // Finds the largest spans inside `interval`, and those above them.
  void Split(const Interval& interval) {
    inside_.clear();
    around_.clear();
    Split(1, 0, leaves_ - 1, interval.first, interval.last);
  }

  void Split(size_t span, size_t low, size_t high, size_t first, size_t last) {
    if (high < first || last < low) return;
    if (first <= low && high <= last) return inside_.push_back(span);
    around_.push_back(span);
    const size_t middle = std::midpoint(low, high);
    Split(2 * span, low, middle, first, last);
    Split(2 * span + 1, middle + 1, high, first, last);
  }

  size_t leaves_;
  std::vector<Span> spans_;
  std::vector<size_t> inside_;  // What the last Split found.
  std::vector<size_t> around_;
};

}  // namespace

size_t Footprint(size_t bytes, size_t alignment) {
  return AlignUp(std::max<size_t>(bytes, 1), alignment);
}

Packing PackIntervals(std::span<const Interval> intervals, std::span<const Interval> lenders,
                      size_t times, size_t alignment) {
  // The lenders lie below the arena in one range of offsets. A wall after each keeps them apart.
  Occupancy occupancy(times);
  std::vector<size_t> starts = {0};
  for (const Interval& lender : lenders) {
    const size_t wall = starts.back() + lender.bytes;
    occupancy.TakeAt(starts.back(), lender);
    starts.push_back(AlignUp(wall + 1, alignment));
    occupancy.TakeAt(wall, {starts.back() - wall, 0, times - 1});
  }

  std::vector<size_t> by_size(intervals.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::sort(by_size, [&](size_t a, size_t b) {
    return intervals[a].bytes != intervals[b].bytes ? intervals[a].bytes > intervals[b].bytes
                                                    : a < b;
  });
  Packing packing{.places = std::vector<Packing::Place>(intervals.size())};
  for (const size_t index : by_size) {
    Interval interval = intervals[index];
    interval.bytes = Footprint(interval.bytes, alignment);
    const size_t offset = occupancy.Take(interval, interval.needs_arena ? starts.back() : 0);
    const size_t lender = std::ranges::upper_bound(starts, offset) - starts.begin() - 1;
    packing.places[index] = {lender, offset - starts[lender]};
    if (lender < lenders.size()) continue;
    packing.arena_bytes = std::max(packing.arena_bytes, offset - starts[lender] + interval.bytes);
  }
  return packing;
}

}  // namespace tally::internal
