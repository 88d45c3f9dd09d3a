// Tally's planner: from the largest down, each tenancy takes the lowest offset that is free for all
// of its life. Placing them in program order instead leaves holes that the backward pass, whose
// values grow, cannot use.

#include <algorithm>
#include <bit>
#include <numeric>

#include "tally/base/round.h"
#include "tally/graph/plan/plan.h"

namespace tally::internal {
namespace {

// Disjoint ranges of bytes, in order. Those that touch are merged, which keeps the list short.
class Ranges {
 public:
  void Add(size_t begin, size_t end) {
    const auto first = std::ranges::lower_bound(ranges_, begin, {}, &Range::end);
    const auto last = std::ranges::upper_bound(ranges_, end, {}, &Range::begin);
    if (first == last) {
      ranges_.insert(first, {begin, end});
      return;
    }
    *first = {std::min(begin, first->begin), std::max(end, std::prev(last)->end)};
    ranges_.erase(std::next(first), last);
  }

  // The lowest offset from `offset` on at which `bytes` are free.
  size_t NextGap(size_t offset, size_t bytes) const {
    auto range = std::ranges::upper_bound(ranges_, offset, {}, &Range::end);
    for (; range != ranges_.end() && range->begin < offset + bytes; ++range) offset = range->end;
    return offset;
  }

 private:
  struct Range {
    size_t begin;
    size_t end;
  };

  std::vector<Range> ranges_;
};

// Which bytes are taken when: a segment tree over time, so a life meets O(log n) lists of ranges.
class Occupancy {
 public:
  explicit Occupancy(size_t times) : leaves_(std::bit_ceil(times)), spans_(2 * leaves_) {}

  size_t Take(size_t first, size_t last, size_t bytes) {
    inside_.clear();
    around_.clear();
    Split(1, 0, leaves_ - 1, first, last);
    size_t offset = 0;
    for (size_t tried = SIZE_MAX; std::exchange(tried, offset) != offset;) {
      for (const size_t span : inside_) offset = spans_[span].at_some_time.NextGap(offset, bytes);
      for (const size_t span : around_) offset = spans_[span].throughout.NextGap(offset, bytes);
    }
    for (const size_t span : inside_) {
      spans_[span].throughout.Add(offset, offset + bytes);
      spans_[span].at_some_time.Add(offset, offset + bytes);
    }
    for (const size_t span : around_) spans_[span].at_some_time.Add(offset, offset + bytes);
    return offset;
  }

 private:
  struct Span {
    Ranges throughout;
    Ranges at_some_time;
  };

  // Finds the largest spans inside [first, last], and those above them.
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

size_t Footprint(const Tenancy& tenancy, const PlanRequest& request) {
  return AlignUp(std::max<size_t>(tenancy.bytes, 1), request.alignment);
}

LedgerParts PartsAtFullest(std::span<const Tenancy> tenancies, const PlanRequest& request) {
  std::vector<int64_t> live(request.calls.size() + 2);
  for (const Tenancy& tenancy : tenancies) {
    live[tenancy.first()] += static_cast<int64_t>(Footprint(tenancy, request));
    live[tenancy.last + 1] -= static_cast<int64_t>(Footprint(tenancy, request));
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const size_t fullest = std::ranges::max_element(live) - live.begin();

  auto parts = std::make_shared<std::vector<LedgerPart>>();
  for (const Tenancy& tenancy : tenancies) {
    if (tenancy.first() > fullest || tenancy.last < fullest) continue;
    const auto next =
        std::ranges::upper_bound(tenancy.tenants, fullest, {}, &Tenancy::Tenant::from);
    parts->push_back(
        {request.values[std::prev(next)->value].label, tenancy.bytes, Footprint(tenancy, request)});
  }
  return parts;
}

}  // namespace

Plan PackIntoArena(std::span<const Tenancy> tenancies, const PlanRequest& request) {
  std::vector<const Tenancy*> by_size;
  for (const Tenancy& tenancy : tenancies) by_size.push_back(&tenancy);
  std::ranges::sort(by_size, [](const Tenancy* a, const Tenancy* b) {
    return a->bytes != b->bytes ? a->bytes > b->bytes : a < b;
  });

  Plan plan;
  Slot arena{.label = request.arena_label, .parts = PartsAtFullest(tenancies, request)};
  Occupancy occupancy(request.calls.size() + 1);
  for (const Tenancy* tenancy : by_size) {
    const size_t bytes = Footprint(*tenancy, request);
    const size_t offset = occupancy.Take(tenancy->first(), tenancy->last, bytes);
    arena.bytes = std::max(arena.bytes, offset + bytes);
    arena.kept |= tenancy->last == request.calls.size();
    for (const Tenancy::Tenant& tenant : tenancy->tenants) {
      plan.placements.push_back({.value = tenant.value, .offset = offset});
    }
  }
  plan.slots.push_back(std::move(arena));
  return plan;
}

}  // namespace tally::internal
