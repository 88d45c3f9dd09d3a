// What a schedule becomes, and costs, once values are dropped from it.

#include "tally/graph/fit/recompute.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "tally/imperative/invoke.h"

namespace tally::internal {
namespace {

constexpr int kMostDonors = 32;
constexpr size_t kMostSteps = 32;  // Between no drops and all.

}  // namespace

Recomputer::Recomputer(Schedule schedule) : schedule_(std::move(schedule)) {
  LearnFacts();
  drops_ = ChooseDrops();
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
  Instructions calls = std::exchange(result.calls, {});
  std::vector<size_t> first_turns(calls.size());
  result.calls.reserve(run.calls.size());
  std::map<NodeId, const Label*> repeated;
  auto operand = run.operands.begin();
  for (size_t turn = 0; turn < run.calls.size(); ++turn) {
    const int id = run.calls[turn];
    if (!run.repeats[turn]) {
      first_turns[id] = turn;
      result.calls.push_back(std::move(calls[id]));
    } else {
      Instruction& call = result.calls.emplace_back(result.calls[first_turns[id]]);
      for (StorageView& output : call.outputs) {
        const Storage& storage = result.storages[output.storage];
        if (!remade[output.storage]) output.offset = 0;
        result.AddStorage(
            {remade[output.storage] ? storage.bytes : output.spec.ExtentBytes(), storage.label});
      }
      repeated.emplace(call.origin, call.label);
    }
    ForEachOperand(result.calls.back(), [&](StorageView& view) { view.storage = *operand++; });
  }
  std::set<std::string> noted;
  for (const auto& [origin, label] : repeated) {
    if (noted.insert(label->Path()).second) result.notes.push_back("recomputed: " + label->Path());
  }
  return result;
}

}  // namespace tally::internal
