#include "tally/graph/leak_detector.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <ostream>
#include <span>
#include <unordered_map>

#include "tally/base/message.h"
#include "tally/graph/trace/graph.h"

namespace tally {
namespace internal {

using LeakKey = std::array<std::string, 3>;  // Scope, name and source.

// What was alive at the end of one step.
struct Snapshot {
  struct Amount {
    size_t objects = 0;
    size_t bytes = 0;
  };

  Amount Of(const LeakKey& key) const {
    const auto entry = amounts.find(key);
    return entry == amounts.end() ? Amount() : entry->second;
  }

  uint64_t step = 0;
  uint64_t clock = 0;  // The registry's. What has an earlier time had been made by then.
  std::map<LeakKey, Amount> amounts;
};

namespace {

// An array's handle or buffer, a tape node, or a graph.
struct Holding {
  const void* object;
  const Label& label;
  size_t bytes;
  uint64_t made_at;
};

using Entry = ObjectRegistry::Entry;
using Holders = std::unordered_map<const void*, SharedText>;

void Hold(const ArrayState& array, const SharedText& holder, Holders& holders) {
  holders.try_emplace(&array, holder);
  holders.try_emplace(array.buffer.get(), holder);
}

// Everything that the history of `root` keeps, and that has no holder yet.
void HoldHistory(const ArrayState& root, Holders& holders) {
  const Label& label = UnguardedNodeOf(root)->label;
  const SharedText holder(
      Message("the recorded graph of ", root.name.view(), " (", label.Source(), ")"));
  for (std::vector<const TapeNode*> pending = {UnguardedNodeOf(root)}; !pending.empty();) {
    const TapeNode& node = *pending.back();
    pending.pop_back();
    for (const SavedArray& saved : node.saved) {
      if (saved.array.defined()) Hold(StateOf(saved.array), holder, holders);
    }
    if (node.slot && node.slot->held() != nullptr)
      Hold(StateOf(*node.slot->held()), holder, holders);
    for (const TapeLink& input : node.inputs) {
      if (input.node && holders.try_emplace(input.node.get(), holder).second) {
        pending.push_back(input.node.get());
      }
    }
  }
}

// This and FindHolders need the registry's lock. What is on one device may be held from another.
void ForEachHolding(const DeviceState& device, absl::FunctionRef<void(const Holding&)> visit) {
  const ObjectRegistry& registry = device.runtime.registry;
  std::unordered_map<const Buffer*, uint64_t> buffers;
  registry.ForEach<ArrayState>([&](const ArrayState& array, const Entry& entry) {
    if (entry.device != &device) return;
    uint64_t& made_at = buffers.try_emplace(array.buffer.get(), entry.made_at).first->second;
    made_at = std::min(made_at, entry.made_at);
    visit(
        {&array, entry.maker ? *entry.maker : array.buffer->label(), sizeof array, entry.made_at});
  });
  for (const auto& [buffer, made_at] : buffers) {
    visit({buffer, buffer->label(), buffer->actual_bytes(), made_at});
  }
  registry.ForEach<TapeNode>([&](const TapeNode& node, const Entry& entry) {
    if (entry.device == &device) visit({&node, node.label, sizeof node, entry.made_at});
  });
  registry.ForEach<Graph>([&](const Graph& graph, const Entry& entry) {
    if (entry.device != &device) return;
    visit({&graph, graph.label, graph.HostBytes(), entry.made_at});
  });
}

// In words, what keeps each object alive. One that is not listed is held by a handle.
Holders FindHolders(const ObjectRegistry& registry) {
  Holders holders;
  const SharedText cache = SharedText::Static("a graph cache");
  registry.ForEach<Graph>(
      [&](const Graph& graph, const Entry&) { holders.emplace(&graph, cache); });
  registry.ForEach<ArrayState>([&](const ArrayState& array, const Entry&) {
    if (array.trace != 0) Hold(array, cache, holders);
  });
  // What several histories share goes to the oldest array, which has kept it longest.
  std::vector<const ArrayState*> roots;
  registry.ForEach<ArrayState>([&](const ArrayState& array, const Entry&) {
    if (UnguardedNodeOf(array) != nullptr && !UnguardedNodeOf(array)->slot) roots.push_back(&array);
  });
  std::ranges::sort(roots, {}, [](const ArrayState* root) { return UnguardedNodeOf(*root)->time; });
  for (const ArrayState* root : roots) HoldHistory(*root, holders);
  // A buffer that a user's array shows would stay without the tape or the cache.
  registry.ForEach<ArrayState>([&](const ArrayState& array, const Entry&) {
    if (!holders.contains(&array)) holders.erase(array.buffer.get());
  });
  return holders;
}

// Counting walks everything that is alive. So only a few evenly spaced counts are kept, and their
// spacing doubles as the loop goes on: a leak costs the detector no more than it costs the loop.
constexpr size_t kMostCounts = 16;

LeakKey LeakKeyOf(const Label& label) {
  return {std::string(label.scope.view()), label.FullName(), label.Source()};
}

// The later half of a loop, in two quarters.
struct LaterHalf {
  explicit LaterHalf(std::span<const Snapshot> counts)
      : first(counts[counts.size() - 1 - counts.size() / 4 * 2]),
        middle(counts[counts.size() - 1 - counts.size() / 4]),
        last(counts.back()) {}

  const Snapshot& first;
  const Snapshot& middle;
  const Snapshot& last;
};

// What is still alive of the things that were made in the later half, or since.
struct Survivors {
  bool from_third_quarter = false;
  bool from_last_quarter = false;
  std::map<std::string, size_t> bytes_by_holder;
};

std::map<LeakKey, Survivors> FindSurvivors(const DeviceState& device, const LaterHalf& half) {
  std::map<LeakKey, Survivors> survivors;
  const std::scoped_lock lock(device.runtime.registry.mutex);
  const auto holders = FindHolders(device.runtime.registry);
  ForEachHolding(device, [&](const Holding& holding) {
    if (holding.made_at < half.first.clock) return;
    Survivors& found = survivors[LeakKeyOf(holding.label)];
    if (holding.made_at < half.last.clock) {
      (holding.made_at < half.middle.clock ? found.from_third_quarter : found.from_last_quarter) =
          true;
    }
    const auto holder = holders.find(holding.object);
    found.bytes_by_holder[holder == holders.end() ? "a handle"
                                                  : std::string(holder->second.view())] +=
        holding.bytes;
  });
  return survivors;
}

// Without old survivors, growth could be a swing that the counts caught on its way up.
bool PilesUp(const LeakKey& key, const Survivors& survivors, const LaterHalf& half) {
  const auto grew = [&](const Snapshot& from, const Snapshot& to) {
    return from.Of(key).objects < to.Of(key).objects && from.Of(key).bytes < to.Of(key).bytes;
  };
  return survivors.from_third_quarter && survivors.from_last_quarter &&
         grew(half.first, half.middle) && grew(half.middle, half.last);
}

// As many objects as ever, but larger at each of so many counts that it is not chance.
bool Swells(const LeakKey& key, std::span<const Snapshot> counts) {
  const auto breaks_the_run = [&](const Snapshot& from, const Snapshot& to) {
    return from.Of(key).objects != to.Of(key).objects || from.Of(key).bytes >= to.Of(key).bytes;
  };
  return counts.size() >= kMostCounts / 2 &&
         std::ranges::adjacent_find(counts, breaks_the_run) == counts.end();
}

}  // namespace
}  // namespace internal

struct LeakDetector::State {
  Device device;
  internal::ObjectRegistry& registry = internal::StateOf(device).runtime.registry;
  uint64_t steps = 0;
  uint64_t spacing = 1;
  std::vector<internal::Snapshot> counts;
};

LeakDetector::LeakDetector(const Device& device) : state_(std::make_unique<State>(State{device})) {
  ++state_->registry.detectors;
}

LeakDetector::~LeakDetector() { --state_->registry.detectors; }

void LeakDetector::Step() {
  State& state = *state_;
  if (++state.steps % state.spacing != 0) return;
  const std::scoped_lock lock(state.registry.mutex);
  state.counts.push_back({state.steps, ++state.registry.clock});
  internal::ForEachHolding(internal::StateOf(state.device), [&](const internal::Holding& holding) {
    auto& [objects, bytes] = state.counts.back().amounts[internal::LeakKeyOf(holding.label)];
    ++objects;
    bytes += holding.bytes;
  });
  if (state.counts.size() < internal::kMostCounts) return;
  state.spacing *= 2;
  std::erase_if(state.counts, [&](const auto& count) { return count.step % state.spacing != 0; });
}

std::vector<Leak> LeakDetector::Leaks() const {
  if (state_->counts.size() < 4) return {};
  const internal::LaterHalf half(state_->counts);
  std::vector<Leak> leaks;
  for (const auto& [key, survivors] : FindSurvivors(internal::StateOf(state_->device), half)) {
    if (!PilesUp(key, survivors, half) && !internal::Swells(key, state_->counts)) continue;
    const auto holder = std::ranges::max_element(survivors.bytes_by_holder, {},
                                                 [](const auto& entry) { return entry.second; });
    const auto bytes = static_cast<double>(half.last.Of(key).bytes - half.first.Of(key).bytes);
    const auto steps = static_cast<double>(half.last.step - half.first.step);
    leaks.push_back({key[0], key[1], key[2], holder->first, bytes / steps});
  }
  std::ranges::sort(leaks, std::greater(), &Leak::bytes_per_step);
  return leaks;
}

std::ostream& operator<<(std::ostream& out, const Leak& leak) {
  return out << internal::FormatBytes(static_cast<size_t>(leak.bytes_per_step))
             << " a step: " << internal::JoinScope(leak.scope, leak.name) << " at " << leak.source
             << ", held by " << leak.held_by;
}

}  // namespace tally
