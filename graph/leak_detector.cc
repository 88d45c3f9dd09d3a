#include "tally/graph/leak_detector.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <ostream>

#include "tally/base/message.h"
#include "tally/graph/holdings.h"
#include "tally/ndarray/device_state.h"

namespace tally {
namespace {

using internal::Holding;
using LeakKey = std::array<std::string, 3>;  // Scope, name and source.

LeakKey KeyOf(const internal::Label& label) {
  return {std::string(label.scope.view()), label.FullName(), label.Source()};
}

// What is still alive of the things that were made between the first count and the last.
struct Survivors {
  bool early = false;
  bool late = false;
  std::map<std::string, size_t> bytes_by_holder;
};

}  // namespace

// Counting walks everything that is alive. So only a few evenly spaced counts are kept, and their
// spacing doubles as the loop goes on: a leak costs the detector no more than it costs the loop.
struct LeakDetector::State {
  struct Count {
    double BytesOf(const LeakKey& key) const {
      const auto entry = bytes.find(key);
      return entry == bytes.end() ? 0 : static_cast<double>(entry->second);
    }

    uint64_t step = 0;
    uint64_t clock = 0;  // The census's. What was born before it had been made by then.
    std::map<LeakKey, size_t> bytes;
  };

  static constexpr size_t kMostCounts = 16;

  Device device;
  internal::Census& census = internal::StateOf(device).census;
  uint64_t steps = 0;
  uint64_t spacing = 1;
  std::vector<Count> counts;
};

LeakDetector::LeakDetector(const Device& device) : state_(std::make_unique<State>(State{device})) {
  ++state_->census.detectors;
}

LeakDetector::~LeakDetector() { --state_->census.detectors; }

void LeakDetector::Step() {
  State& state = *state_;
  if (++state.steps % state.spacing != 0) return;
  const std::scoped_lock lock(state.census.mutex);
  State::Count& count = state.counts.emplace_back(State::Count{state.steps, ++state.census.clock});
  ForEachHolding(state.census, [&](const Holding& holding) {
    count.bytes[KeyOf(holding.label)] += holding.bytes;
  });
  if (state.counts.size() < State::kMostCounts) return;
  state.spacing *= 2;
  std::erase_if(state.counts,
                [&](const State::Count& kept) { return kept.step % state.spacing != 0; });
}

std::vector<Leak> LeakDetector::Leaks() const {
  const std::vector<State::Count>& counts = state_->counts;
  if (counts.size() < 4) return {};
  const size_t quarter = counts.size() / 4;
  const State::Count& first = counts[counts.size() - 1 - 2 * quarter];
  const State::Count& middle = counts[counts.size() - 1 - quarter];
  const State::Count& last = counts.back();

  // Growth alone could be a swing that the counts happened to catch on its way up.
  std::map<LeakKey, Survivors> survivors;
  {
    const std::scoped_lock lock(state_->census.mutex);
    const auto holders = FindHolders(state_->census);
    ForEachHolding(state_->census, [&](const Holding& holding) {
      if (holding.born < first.clock || holding.born >= last.clock) return;
      Survivors& found = survivors[KeyOf(holding.label)];
      (holding.born < middle.clock ? found.early : found.late) = true;
      const auto holder = holders.find(holding.object);
      found.bytes_by_holder[holder == holders.end() ? "a handle"
                                                    : std::string(holder->second.view())] +=
          holding.bytes;
    });
  }

  std::vector<Leak> leaks;
  for (const auto& [key, found] : survivors) {
    if (!found.early || !found.late || first.BytesOf(key) >= middle.BytesOf(key) ||
        middle.BytesOf(key) >= last.BytesOf(key)) {
      continue;
    }
    const auto holder = std::ranges::max_element(found.bytes_by_holder, {},
                                                 [](const auto& entry) { return entry.second; });
    const auto steps = static_cast<double>(last.step - first.step);
    leaks.push_back(
        {key[0], key[1], key[2], holder->first, (last.BytesOf(key) - first.BytesOf(key)) / steps});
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
