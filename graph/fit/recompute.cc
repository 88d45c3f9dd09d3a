// Values are dropped in the order of their time per byte, and among equals the earliest first.
// Dropped neighbours come back together, as a segment, so a value stays if dropping it would make
// one too large. The dearest values thus become the checkpoints.

#include "tally/graph/fit/recompute.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "tally/imperative/invoke.h"

namespace tally::internal {
namespace {

constexpr size_t kLongestChain = 32;    // Of unsaved values that are made again for one drop.
constexpr int kFewestIdleCalls = 3;     // A value that waits for fewer is about to be needed.
constexpr size_t kSmallInputRatio = 4;  // An input this much smaller than its result is kept.
constexpr int kMostDonors = 32;
constexpr size_t kMostSegments = 128;
constexpr size_t kMostSteps = 32;  // Between no drops and all.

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
Recomputer::Recomputer(Schedule schedule) : schedule_(std::move(schedule)) {
  LearnFacts();
  const size_t plain_peak = Estimate({}).peak_bytes;
  const auto price = [&](const Drop& drop) {
    return std::tuple(drop.time_per_byte, schedule_.calls[drop.call].origin, drop.call);
  };
  const std::vector<Drop> in_order = Candidates();
  std::vector<Drop> cheapest_first = in_order;
  std::ranges::sort(cheapest_first, {}, price);

  auto [drops, peak] = InBestSegments(cheapest_first, plain_peak);
  if (peak > plain_peak / 3) {
    auto [others, other_peak] = InBestSegments(in_order, plain_peak);
    if (other_peak < peak - peak / 8) drops = std::move(others);
  }
  drops_ = std::move(drops);
  std::ranges::sort(drops_, {}, price);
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

std::vector<Recomputer::Choice> Recomputer::Choices() const {
  std::vector<Choice> choices = {Estimate({})};
  size_t total = 0;
  for (const Drop& drop : drops_) total += drop.bytes;
  // Each step is a pass over the calls, so a long graph takes fewer.
  const size_t steps =
      std::clamp<size_t>(kMostSteps * 4096 / (calls_.size() + 1), kMostSteps / 2, kMostSteps);
  size_t since_last = 0;
  for (size_t count = 1; count <= drops_.size(); ++count) {
    since_last += drops_[count - 1].bytes;
    if (since_last < total / steps && count < drops_.size()) continue;
    since_last = 0;
    const Choice choice = Estimate(std::span(drops_).first(count));
    if (choice.peak_bytes + choice.peak_bytes / (2 * kMostSteps) < choices.back().peak_bytes)
      choices.push_back(choice);
  }
  return choices;
}

void Recomputer::LearnFacts() {
  const std::vector<bool> internal = schedule_.Internal();
  const size_t alignment = schedule_.target.is_gpu ? kGpuAlignment : kCpuAlignment;
  for (StorageId id = 0; id < std::ssize(internal); ++id) {
    const size_t bytes = schedule_.IsTemporary(id) ? schedule_.storages[id].bytes : 0;
    storages_.push_back({.bytes = AlignUp(bytes, alignment), .escapes = !internal[id]});
  }
  users_.resize(storages_.size());
  calls_.reserve(schedule_.calls.size());
  for (int id = 0; id < std::ssize(schedule_.calls); ++id) {
    const Instruction& call = schedule_.calls[id];
    CallFacts facts{.workspace_bytes = schedule_.WorkspaceBytes(call), .time = TimeOf(call)};
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      const auto& [storage, offset, spec] = call.inputs[i];
      Users& users = users_[facts.inputs.emplace_back(storage)];
      if (call.is_backward() && storages_[storage].needed_again == kNoId &&
          !users.writers.empty()) {
        storages_[storage].needed_again = id;
        users.idle_calls = id - 1 - (users.readers.empty() ? users.writers : users.readers).back();
      }
      users.readers.push_back(id);
      if (i < kMostDonors && IsDonatable(*call.op, i, spec, schedule_.storages[storage].bytes,
                                         call.outputs.front().spec)) {
        facts.donors |= 1U << i;
      }
    }
    for (const StorageView& output : call.outputs) {
      users_[facts.outputs.emplace_back(output.storage)].writers.push_back(id);
    }
    calls_.push_back(std::move(facts));
  }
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

std::vector<bool> Recomputer::Remade(std::span<const Drop> drops) const {
  std::vector<bool> remade(storages_.size());
  for (const Drop& drop : drops) {
    for (const StorageId storage : drop.storages) remade[storage] = true;
  }
  return remade;
}

Recomputer::Run Recomputer::RunWith(const std::vector<bool>& remade) const {
  Run run{.storages = static_cast<int>(storages_.size())};
  run.calls.reserve(2 * calls_.size());
  run.operands.reserve(8 * calls_.size());
  std::vector<StorageId> current(storages_.size());
  std::iota(current.begin(), current.end(), 0);
  const auto is_missing = [&](StorageId storage) {
    return remade[storage] && current[storage] == storage;
  };
  const auto append = [&](int call, bool repeats) {
    run.calls.push_back(call);
    run.repeats.push_back(repeats);
    for (const StorageId input : calls_[call].inputs) run.operands.push_back(current[input]);
    for (const StorageId output : calls_[call].outputs) {
      run.operands.push_back(repeats ? run.storages++ : output);
      if (remade[output]) current[output] = run.operands.back();
    }
  };
  std::vector<int> pending;
  for (int call = 0; call < std::ssize(calls_); ++call) {
    for (const StorageId input : calls_[call].inputs) {
      if (storages_[input].needed_again != call || !is_missing(input)) continue;
      for (pending = {users_[input].writers.front()}; !pending.empty();) {
        const Ids& inputs = calls_[pending.back()].inputs;
        if (const int* missing = std::ranges::find_if(inputs, is_missing);
            missing != inputs.end()) {
          pending.push_back(users_[*missing].writers.front());
        } else {
          append(pending.back(), /*repeats=*/true);
          pending.pop_back();
        }
      }
    }
    append(call, /*repeats=*/false);
  }
  return run;
}

Recomputer::Choice Recomputer::Estimate(std::span<const Drop> drops) const {
  const std::vector<bool> remade = Remade(drops);
  const Run run = RunWith(remade);
  std::vector<int> uses_left(run.storages);
  for (const StorageId operand : run.operands) ++uses_left[operand];
  std::vector<size_t> held(uses_left.size());

  Choice choice{drops.size()};
  size_t live = 0;
  const StorageId* operands = run.operands.data();
  for (size_t turn = 0; turn < run.calls.size(); ++turn) {
    const CallFacts& call = calls_[run.calls[turn]];
    const std::span all(operands, call.inputs.size() + call.outputs.size());
    operands += all.size();
    size_t added = 0;
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const StorageId output = all[call.inputs.size() + i];
      if (held[output] > 0) continue;
      const bool is_scratch = run.repeats[turn] && !remade[call.outputs[i]];
      held[output] = is_scratch ? schedule_.calls[run.calls[turn]].outputs[i].spec.ExtentBytes()
                                : storages_[call.outputs[i]].bytes;
      added += held[output];
    }
    size_t freed = 0;
    size_t donated = 0;
    for (size_t i = 0; i < all.size(); ++i) {
      const StorageId operand = all[i];
      if (--uses_left[operand] > 0 ||
          (operand < std::ssize(storages_) && storages_[operand].escapes))
        continue;
      freed += held[operand];
      if (i < kMostDonors && (call.donors >> i & 1) != 0) donated = std::min(added, held[operand]);
    }
    choice.peak_bytes = std::max(choice.peak_bytes, live + added - donated + call.workspace_bytes);
    choice.time += call.time;
    live += added - freed;
  }
  return choice;
}

Schedule Recomputer::Apply(size_t drops) && {
  const std::vector<bool> remade = Remade(std::span(drops_).first(drops));
  const Run run = RunWith(remade);
  Schedule result = std::move(schedule_);
  const Instructions calls = std::exchange(result.calls, {});
  result.calls.reserve(run.calls.size());
  std::map<NodeId, const Label*> repeated;
  auto operand = run.operands.begin();
  for (size_t turn = 0; turn < run.calls.size(); ++turn) {
    Instruction& call = result.calls.emplace_back(calls[run.calls[turn]]);
    if (run.repeats[turn]) {
      for (StorageView& output : call.outputs) {
        const Storage& storage = result.storages[output.storage];
        if (!remade[output.storage]) output.offset = 0;
        result.AddStorage(
            {remade[output.storage] ? storage.bytes : output.spec.ExtentBytes(), storage.label});
      }
      repeated.emplace(call.origin, call.label);
    }
    ForEachOperand(call, [&](StorageView& view) { view.storage = *operand++; });
  }
  std::set<std::string> noted;
  for (const auto& [origin, label] : repeated) {
    if (noted.insert(label->Path()).second) result.notes.push_back("recomputed: " + label->Path());
  }
  return result;
}

}  // namespace tally::internal
