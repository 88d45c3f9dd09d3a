// A stage holds its buffers from start to end, while eager code allocates late and frees early. So
// each stage is made as long as it can be without needing more than eager code's peak.

#include "tally/graph/plan/plan.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <ranges>
#include <span>
#include <utility>

#include "tally/base/message.h"
#include "tally/graph/plan/arena.h"
#include "tally/graph/plan/live_ranges.h"

namespace tally::internal {
namespace {

// Each lender lengthens every search for a place, and the largest few give most of the gain.
constexpr size_t kMostLenders = 8;

// A stage may exceed the eager peak by one part in this many, so that trifles cause no cut.
constexpr size_t kSlackDivisor = 64;

// Gradients and workspaces take the name of their node, but are not the value that has it.
bool IsNamed(const Storage& storage) {
  const Label& label = storage.label;
  return label.naming == Label::Naming::kByUser && !IsBackward(label) &&
         label.role != Role::kWorkspace;
}

// For profiles: that of the first value that fills each.
std::vector<PackedShape> ShapesOfStorages(const Ir& ir) {
  std::vector<PackedShape> shapes(ir.storages.size());
  for (const Value& value : ir.values) {
    PackedShape& shape = shapes[value.storage];
    if (shape == PackedShape() && value.spec.bytes() == ir.storages[value.storage].bytes) {
      shape = PackedShape(value.spec);
    }
  }
  return shapes;
}

// The memory of one stage.
struct Layout {
  NodeId begin = 0;
  NodeId end = 0;
  std::vector<int> own;      // New ranges that reach beyond the stage, and so have a buffer each.
  std::vector<int> lenders;  // Ranges whose buffers lend room to the inner ones.
  std::vector<int> inner;
  Packing packing;
  size_t bytes = 0;
};

class Planner {
 public:
  Planner(const Ir& ir, const PlanOptions& options)
      : ir_(ir), options_(options), node_count_(static_cast<NodeId>(ir.nodes.size())), plan_(ir) {
    ranges_ = FindLiveRanges(ir);
    KeepNamesOutOfResults();
    std::ranges::sort(ranges_, {}, [](const LiveRange& range) {
      return std::pair(range.first(), range.members.front().storage);
    });
    limit_ = EagerPeak();
    limit_ += limit_ / kSlackDivisor;
  }

  Plan Make() && {
    Layout layout = LayOut(0, node_count_);
    if (!options_.one_stage && layout.bytes > limit_) layout = LongestStageFrom(0);
    for (Add(layout); layout.end < node_count_; Add(layout)) layout = LongestStageFrom(layout.end);
    AddReleases();
    return std::move(plan_);
  }

 private:
  const Storage& FirstOf(const LiveRange& range) const {
    return ir_.storages[range.members.front().storage];
  }
  bool IsInput(const LiveRange& range) const {
    return FirstOf(range).kind == Storage::Kind::kDonated;
  }
  bool Escapes(const LiveRange& range) const { return range.last == node_count_; }

  // A result's buffer is booked under the result, so a value with a name of its own stays out of
  // it.
  void KeepNamesOutOfResults() {
    std::vector<LiveRange> split_off;
    for (LiveRange& range : ranges_) {
      if (!Escapes(range)) continue;
      auto& members = range.members;
      const std::reverse_iterator none(members.begin());
      const auto named =
          std::find_if(std::reverse_iterator(members.end() - 1), none, [&](const auto& member) {
            const Storage& storage = ir_.storages[member.storage];
            return IsNamed(storage) &&
                   storage.label.Path() != ir_.storages[members.back().storage].label.Path();
          });
      if (named == none) continue;
      split_off.push_back({{named.base(), members.end()}, range.bytes, range.last});
      range.last = named.base()->from;
      members.erase(named.base(), members.end());
    }
    ranges_.insert(ranges_.end(), split_off.begin(), split_off.end());
  }

  size_t EagerPeak() const {
    const auto size_for = [&](size_t bytes) { return options_.pool.SizeFor(bytes); };
    return std::ranges::max(LiveBytes(ranges_, 0, node_count_, size_for));
  }

  Layout LayOut(NodeId begin, NodeId end) const {
    Layout layout{.begin = begin, .end = end, .bytes = carried_bytes_};
    const auto may_lend = [&](int index) {
      const LiveRange& range = ranges_[index];
      if (range.bytes > 0 && (range.first() > begin || range.last < end - 1))
        layout.lenders.push_back(index);
    };
    for (auto range = carried_.begin(); range != carried_.end() && range->first < end; ++range) {
      may_lend(range->second);
    }
    for (int index = next_; index < std::ssize(ranges_) && ranges_[index].first() < end; ++index) {
      const LiveRange& range = ranges_[index];
      if (range.last < 0) continue;
      if (!IsInput(range) && range.last < end) {
        layout.inner.push_back(index);
        continue;
      }
      layout.own.push_back(index);
      layout.bytes += options_.pool.SizeFor(range.bytes);
      may_lend(index);
    }
    std::ranges::sort(layout.lenders, std::greater(),
                      [&](int i) { return std::pair(ranges_[i].bytes, -i); });
    layout.lenders.resize(std::min(layout.lenders.size(), kMostLenders));

    const auto interval_of = [&](int index) {
      const LiveRange& range = ranges_[index];
      return Interval{range.bytes, static_cast<size_t>(std::max(range.first(), begin) - begin),
                      static_cast<size_t>(std::min(range.last, end - 1) - begin)};
    };
    std::vector<Interval> lenders;
    std::vector<Interval> inner;
    std::ranges::transform(layout.lenders, std::back_inserter(lenders), interval_of);
    std::ranges::transform(layout.inner, std::back_inserter(inner), interval_of);
    for (Interval& lender : lenders) {
      lender.bytes = std::min(Footprint(lender.bytes, options_.alignment),
                              options_.pool.SizeFor(lender.bytes));
    }
    // A lender is booked under its own name, so a value that the user has named must be in the
    // arena.
    for (size_t i = 0; i < inner.size(); ++i) {
      inner[i].needs_arena =
          std::ranges::any_of(ranges_[layout.inner[i]].members,
                              [&](auto member) { return IsNamed(ir_.storages[member.storage]); });
    }
    layout.packing = PackIntervals(inner, lenders, end - begin, options_.alignment);
    if (const size_t arena = layout.packing.arena_bytes; arena > 0) {
      layout.bytes += options_.pool.SizeForArena(arena);
    }
    return layout;
  }

  // It doubles its stride until a stage is too large, and then halves it. One node always fits.
  Layout LongestStageFrom(NodeId begin) const {
    Layout longest = LayOut(begin, begin + 1);
    bool growing = true;
    for (NodeId stride = 1; stride > 0 && longest.end < node_count_;) {
      Layout longer = LayOut(begin, std::min(longest.end + stride, node_count_));
      const bool fits = longer.bytes <= limit_;
      if (fits) longest = std::move(longer);
      growing &= fits;
      stride = growing ? 2 * stride : stride / 2;
    }
    return longest;
  }

  void Place(const LiveRange& range, Plan::Location location) {
    for (const LiveRange::Member& member : range.members)
      plan_.locations[member.storage] = location;
  }
  int BufferOf(int range) const {
    return plan_.locations[ranges_[range].members.front().storage].buffer;
  }

  // What a profile books the arena to.
  LedgerParts PartsAtFullest(std::span<const int> in_arena, const Layout& layout) const {
    const auto footprint = [&](size_t bytes) { return Footprint(bytes, options_.alignment); };
    const auto ranges = std::views::transform(
        in_arena, [&](int index) -> const LiveRange& { return ranges_[index]; });
    const std::vector<int64_t> live = LiveBytes(ranges, layout.begin, layout.end, footprint);
    const NodeId time = layout.begin + (std::ranges::max_element(live) - live.begin());
    auto parts = std::make_shared<std::vector<LedgerPart>>();
    for (const LiveRange& range : ranges) {
      if (range.first() > time || range.last < time) continue;
      const auto next = std::ranges::upper_bound(range.members, time, {}, &LiveRange::Member::from);
      const StorageId storage = std::prev(next)->storage;
      parts->push_back(
          {ir_.storages[storage].label, range.bytes, footprint(range.bytes), shapes_[storage]});
    }
    return parts;
  }

  void Add(const Layout& layout) {
    plan_.stages.push_back({layout.end});
    plan_.peak_bytes = std::max(plan_.peak_bytes, layout.bytes);
    std::vector<int> in_arena;
    for (size_t i = 0; i < layout.inner.size(); ++i) {
      if (layout.packing.places[i].lender == layout.lenders.size())
        in_arena.push_back(layout.inner[i]);
    }
    const int arena = in_arena.empty()
                          ? kNoId
                          : plan_.Allocate({layout.packing.arena_bytes, options_.arena_label,
                                            PartsAtFullest(in_arena, layout)});
    for (const int index : layout.own) {
      const LiveRange& range = ranges_[index];
      const StorageId storage =
          (Escapes(range) ? range.members.back() : range.members.front()).storage;
      const int known = BufferOf(index);
      Place(range, {known != kNoId ? known
                                   : plan_.Allocate({range.bytes, ir_.storages[storage].label,
                                                     nullptr, shapes_[storage]})});
      carried_.emplace(range.last, index);
      carried_bytes_ += options_.pool.SizeFor(range.bytes);
    }
    while (!carried_.empty() && carried_.begin()->first < layout.end) {
      carried_bytes_ -=
          options_.pool.SizeFor(ranges_[carried_.extract(carried_.begin()).mapped()].bytes);
    }
    while (next_ < std::ssize(ranges_) && ranges_[next_].first() < layout.end) ++next_;
    for (size_t i = 0; i < layout.inner.size(); ++i) {
      const auto [lender, offset] = layout.packing.places[i];
      Place(ranges_[layout.inner[i]],
            {lender < layout.lenders.size() ? BufferOf(layout.lenders[lender]) : arena, offset});
    }
  }

  // A buffer goes before the first stage that begins after its last use.
  void AddReleases() {
    std::vector<NodeId> last(plan_.input_count + plan_.allocations.size(), -1);
    const std::vector<NodeId> by_storage = LastUses(ir_);
    for (size_t storage = 0; storage < by_storage.size(); ++storage) {
      const int buffer = plan_.locations[storage].buffer;
      if (buffer != kNoId) last[buffer] = std::max(last[buffer], by_storage[storage]);
    }
    for (int buffer = 0; buffer < std::ssize(last); ++buffer) {
      auto stage = std::ranges::upper_bound(plan_.stages, last[buffer], {}, &Plan::Stage::end);
      if (stage != plan_.stages.end() && last[buffer] >= 0) ++stage;
      if (stage != plan_.stages.end()) stage->release.push_back(buffer);
    }
  }

  const Ir& ir_;
  const PlanOptions& options_;
  const NodeId node_count_;
  const std::vector<PackedShape> shapes_ = ShapesOfStorages(ir_);
  std::vector<LiveRange> ranges_;
  size_t limit_ = 0;
  int next_ = 0;                        // The first range that no stage has yet.
  std::multimap<NodeId, int> carried_;  // By last use, the ranges that earlier stages have left.
  size_t carried_bytes_ = 0;
  Plan plan_;
};

}  // namespace

Plan::Plan(const Ir& ir)
    : input_count(static_cast<int>(ir.inputs.size())), locations(ir.storages.size()) {
  for (int input = 0; input < input_count; ++input) {
    locations[ir.values[ir.inputs[input]].storage].buffer = input;
  }
}

int Plan::Allocate(Allocation allocation) {
  allocations.push_back(std::move(allocation));
  return stages.back().acquire.emplace_back(input_count + std::ssize(allocations) - 1);
}

std::string Print(const Ir& ir, const Plan& plan) {
  const auto name_of = [&](int buffer) {
    if (buffer < plan.input_count) return Message("%", buffer);
    return plan.IsArena(buffer) ? "arena" : Message("buffer", buffer - plan.input_count);
  };
  Annotations annotations;
  for (const auto& [buffer, offset] : plan.locations) {
    annotations.places.push_back(name_of(buffer) + (offset == 0 ? "" : Message("+", offset)));
  }
  NodeId begin = 0;
  for (const Plan::Stage& stage : plan.stages) {
    std::string& heading = annotations.headings[std::exchange(begin, stage.end)] = "stage";
    for (const int buffer : stage.acquire) {
      heading += Message(" ", name_of(buffer), "=", plan.AllocationOf(buffer).bytes);
    }
  }
  return Print(ir, annotations);
}

Plan PlanMemory(const Ir& ir, const PlanOptions& options) {
  return ir.nodes.empty() ? Plan(ir) : Planner(ir, options).Make();
}

}  // namespace tally::internal
