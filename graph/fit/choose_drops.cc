// Values are dropped in the order of their time per byte, and among equals the earliest first.
// Dropped neighbours come back together, as a segment, so a value stays if dropping it would make
// one too large. The dearest values thus become the checkpoints.

#include <algorithm>
#include <iterator>
#include <span>
#include <tuple>
#include <utility>

#include "tally/graph/fit/recompute.h"

namespace tally::internal {
namespace {

constexpr size_t kLongestChain = 32;    // Of unsaved values that are made again for one drop.
constexpr int kFewestIdleCalls = 3;     // A value that waits for fewer is about to be needed.
constexpr size_t kSmallInputRatio = 4;  // An input this much smaller than its result is kept.
constexpr size_t kMostSegments = 128;

// The sets of dropped values that come back together.
class Segments {
 public:
  explicit Segments(size_t storages) : parents_(storages, kNoId), bytes_(storages) {}

  bool Contains(StorageId storage) const { return parents_[storage] != kNoId; }

  StorageId RootOf(StorageId storage) {
    while (parents_[storage] != storage) storage = parents_[storage] = parents_[parents_[storage]];
    return storage;
  }

  size_t BytesOf(std::span<const StorageId> roots) const {
    size_t bytes = 0;
    for (const StorageId root : roots) bytes += bytes_[root];
    return bytes;
  }

  // The first of `added` is in no segment yet.
  void Merge(std::span<const StorageId> roots, std::span<const StorageId> added, size_t bytes) {
    bytes_[added.front()] = bytes + BytesOf(roots);
    for (const StorageId root : roots) parents_[root] = added.front();
    for (const StorageId storage : added) parents_[storage] = added.front();
  }

 private:
  std::vector<StorageId> parents_;
  std::vector<size_t> bytes_;  // By root.
};

}  // namespace

// Cheap values that form one long chain, as a hand-written recurrence has, would fill every segment
// and keep all others out. So segments are also tried in the order of the calls.
std::vector<Recomputer::Drop> Recomputer::ChooseDrops() const {
  const size_t plain_peak = Estimate({}).peak_bytes;
  const auto price = [&](const Drop& drop) {
    return std::tuple(drop.time_per_byte, schedule_.calls[drop.call].origin, drop.call);
  };
  const std::vector<Drop> in_order = Candidates();
  std::vector<Drop> cheapest_first = in_order;
  std::ranges::sort(cheapest_first, {}, price);

  std::vector<Drop> drops;
  size_t peak = 0;
  std::tie(drops, peak) = InBestSegments(cheapest_first, plain_peak);
  if (peak > plain_peak / 3) {
    auto [others, other_peak] = InBestSegments(in_order, plain_peak);
    if (other_peak < peak - peak / 8) drops = std::move(others);
  }
  std::ranges::sort(drops, {}, price);
  return drops;
}

std::pair<std::vector<Recomputer::Drop>, size_t> Recomputer::InBestSegments(
    const std::vector<Drop>& drops, size_t plain_peak) const {
  std::pair<std::vector<Drop>, size_t> best = {{}, plain_peak};
  int misses = 0;
  for (size_t segments = 2; segments <= kMostSegments && misses < 2 && !drops.empty();
       segments *= 2) {
    std::vector<Drop> taken = InSegments(drops, plain_peak / segments);
    const size_t peak = Estimate(taken).peak_bytes;
    misses = peak < best.second ? 0 : misses + 1;
    if (misses == 0) best = {std::move(taken), peak};
  }
  return best;
}

bool Recomputer::CanRemake(StorageId storage) const {
  const Ids& writers = users_[storage].writers;
  if (storages_[storage].escapes || writers.size() != 1) return false;
  const Instruction& producer = schedule_.calls[writers.front()];
  return !producer.is_backward() && producer.op->traits().may_repeat();
}

bool Recomputer::InputsLastUntil(int call, int time) const {
  for (const StorageView& input : schedule_.calls[call].inputs) {
    const Ids& writers = users_[input.storage].writers;
    for (const int* writer = std::ranges::lower_bound(writers, call);
         writer != writers.end() && *writer < time; ++writer) {
      const auto overlaps = [&](const StorageView& output) {
        return output.storage == input.storage && output.offset < EndOf(input) &&
               input.offset < EndOf(output);
      };
      if (std::ranges::any_of(schedule_.calls[*writer].outputs, overlaps)) return false;
    }
  }
  return true;
}

// It has no bytes if there is nothing to gain.
Recomputer::Drop Recomputer::DropOf(int call) const {
  Drop drop{call};
  int needed_again = 0;
  for (const StorageId output : calls_[call].outputs) {
    const StorageFacts& facts = storages_[output];
    if (users_[output].idle_calls < kFewestIdleCalls || !CanRemake(output)) continue;
    drop.storages.push_back(output);
    drop.bytes += facts.bytes;
    needed_again = std::max(needed_again, facts.needed_again);
  }
  if (drop.bytes == 0) return {};

  double time = 0;
  size_t kept_bytes = 0;  // Of values that would otherwise have been freed.
  for (std::vector<int> pending = {call}; !pending.empty();) {
    const int repeated = pending.back();
    pending.pop_back();
    if (drop.storages.size() > kLongestChain || !InputsLastUntil(repeated, needed_again)) return {};
    time += calls_[repeated].time;
    const size_t result_bytes = storages_[calls_[repeated].outputs.front()].bytes;
    for (const StorageId input : calls_[repeated].inputs) {
      const StorageFacts& facts = storages_[input];
      if (facts.escapes || facts.needed_again != kNoId ||
          std::ranges::count(drop.storages, input) > 0)
        continue;
      if (facts.bytes * kSmallInputRatio <= result_bytes || !CanRemake(input)) {
        kept_bytes += facts.bytes;
      } else {
        drop.storages.push_back(input);
        pending.push_back(users_[input].writers.front());
      }
    }
  }
  if (kept_bytes >= drop.bytes) return {};
  drop.time_per_byte = time / static_cast<double>(drop.bytes - kept_bytes);
  return drop;
}

// In the order of the calls. Trifles, such as statistics, stay.
std::vector<Recomputer::Drop> Recomputer::Candidates() const {
  constexpr size_t kTrifleRatio = 32;
  std::vector<Drop> drops;
  size_t total = 0;
  for (int call = 0; call < std::ssize(calls_); ++call) {
    if (Drop drop = DropOf(call); drop.bytes > 0)
      total += drops.emplace_back(std::move(drop)).bytes;
  }
  const size_t least_bytes = drops.empty() ? 0 : total / drops.size() / kTrifleRatio;
  std::erase_if(drops, [&](const Drop& drop) { return drop.bytes < least_bytes; });
  return drops;
}

std::vector<Recomputer::Drop> Recomputer::InSegments(const std::vector<Drop>& drops,
                                                     size_t segment_bytes) const {
  Segments segments(storages_.size());
  std::vector<Drop> taken;
  for (const Drop& drop : drops) {
    Ids neighbours;
    const auto meet = [&](const Ids& others) {
      for (const StorageId other : others) {
        if (!segments.Contains(other)) continue;
        const StorageId root = segments.RootOf(other);
        if (std::ranges::count(neighbours, root) == 0) neighbours.push_back(root);
      }
    };
    for (const StorageId storage : drop.storages) {
      meet(calls_[users_[storage].writers.front()].inputs);
      for (const int reader : users_[storage].readers) meet(calls_[reader].outputs);
    }
    if (!neighbours.empty() && drop.bytes + segments.BytesOf(neighbours) > segment_bytes) continue;
    segments.Merge(neighbours, drop.storages, drop.bytes);
    taken.push_back(drop);
  }
  return taken;
}

}  // namespace tally::internal
