#include "tally/graph/fit/gradients.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "tally/graph/ir/fallibility.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/update/update_op.h"

namespace tally::internal {
namespace {

// Splits the update that is call `update`. Its parts fail with a token, which fails with every
// source of failure that could reach one of them.
class UpdateMover {
 public:
  UpdateMover(Schedule& schedule, int update, int previous_update)
      : schedule_(schedule),
        id_(update),
        whole_(schedule.calls[update]),
        op_(static_cast<const ParameterUpdate&>(*whole_.op)),
        last_access_(schedule.storages.size(), kNoId),
        earliest_(previous_update) {
    for (int id = 0; id < update; ++id) {
      const Instruction& call = schedule.calls[id];
      ForEachOperand(call, [&](const StorageView& operand) { last_access_[operand.storage] = id; });
      can_fail_.push_back(fallibility_.CanFail(*call.op, *call.label, call.inputs, call.outputs));
      if (can_fail_[id]) earliest_ = std::max(earliest_, id);
      if (call.is_backward()) last_backward_ = id;
    }
  }

  // Returns where the step now ends.
  int Move() {
    std::map<int, std::vector<int>> parameters_after;  // By the call that they follow.
    for (int parameter = 0; parameter < std::ssize(whole_.inputs); ++parameter) {
      int after = earliest_;
      ForEachOperand(PartFor({&parameter, 1}), [&](const StorageView& operand) {
        after = std::max(after, last_access_[operand.storage]);
      });
      const bool gains =
          schedule_.IsTemporary(whole_.inputs[parameter].storage) && after < last_backward_;
      parameters_after[gains ? after : id_ - 1].push_back(parameter);
    }
    if (parameters_after.begin()->first == id_ - 1) return id_;

    const StorageView token =
        schedule_.AddTemporary(TensorSpec::RowMajor(DType::kFloat32, {}), *whole_.label);
    const auto [sources, inputs] = SourcesOfFailure();
    Instructions calls = {
        {std::make_shared<FillOp>(token.spec, 0), whole_.label, {}, {token}, whole_.origin},
        FailWith(token, inputs, whole_)};
    for (int id = 0; id < id_; ++id) {
      const Instruction& call = calls.emplace_back(std::move(schedule_.calls[id]));
      if (sources[id]) calls.push_back(FailWith(token, {call.outputs.front()}, whole_));
      const auto parameters = parameters_after.find(id);
      if (parameters == parameters_after.end()) continue;
      Instruction part = PartFor(parameters->second);
      calls.push_back(FailWith(part.inputs.front(), {token}, whole_));
      calls.push_back(std::move(part));
    }
    const int last = static_cast<int>(calls.size()) - 1;
    std::move(schedule_.calls.begin() + id_ + 1, schedule_.calls.end(), std::back_inserter(calls));
    schedule_.calls = std::move(calls);
    return last;
  }

 private:
  Instruction PartFor(std::span<const int> parameters) const {
    const int each = op_.TargetsPerParameter();
    Instruction part{op_.Of(parameters), whole_.label, {}, {}, whole_.origin};
    const auto targets = whole_.outputs.begin();
    for (const int64_t parameter : parameters) {
      part.inputs.push_back(whole_.inputs[parameter]);
      part.outputs.insert(part.outputs.end(), targets + parameter * each,
                          targets + (parameter + 1) * each);
    }
    part.outputs.insert(part.outputs.end(), targets + std::ssize(whole_.inputs) * each,
                        whole_.outputs.end());
    return part;
  }

  // The calls that can fail, and the inputs of the graph, that the update depends on.
  std::pair<std::vector<bool>, std::vector<StorageView>> SourcesOfFailure() const {
    std::vector<bool> needed(schedule_.storages.size());
    // Indices that a backward call checks again. The call that checked them first stands for it.
    std::vector<bool> rechecked(schedule_.storages.size());
    ForEachOperand(whole_, [&](const StorageView& operand) { needed[operand.storage] = true; });
    std::vector<bool> sources(id_);
    for (int id = id_; id-- > 0;) {
      const Instruction& call = schedule_.calls[id];
      const bool checks = call.op->traits().checks_indices;
      bool matters = false;
      for (const StorageView& input : call.inputs)
        matters |= checks && rechecked[fallibility_.OriginalOf(input.storage)];
      for (const StorageView& output : call.outputs) {
        matters |= needed[output.storage];
        if (schedule_.Overwrites(call, output)) needed[output.storage] = false;
      }
      if (!matters) continue;
      sources[id] = can_fail_[id];
      for (const StorageView& input : call.inputs) {
        needed[input.storage] = true;
        if (checks && !can_fail_[id] && !IsFloating(input.spec.dtype))
          rechecked[fallibility_.OriginalOf(input.storage)] = true;
      }
    }
    std::vector<StorageView> inputs;
    std::ranges::copy_if(schedule_.inputs, std::back_inserter(inputs),
                         [&](const StorageView& input) { return needed[input.storage]; });
    return {std::move(sources), std::move(inputs)};
  }

  Schedule& schedule_;
  const int id_;
  const Instruction whole_;
  const ParameterUpdate& op_;
  Fallibility fallibility_;
  std::vector<bool> can_fail_;    // By call, before the update.
  std::vector<int> last_access_;  // By storage, before the update.
  int earliest_;                  // No part may come before this call.
  int last_backward_ = kNoId;
};

}  // namespace

Schedule MakeTemporary(Schedule schedule, std::span<const StorageId> gradients) {
  struct Gradient {
    StorageId current = kNoId;
    std::optional<Instruction> fill;  // Put off until something reads it.
  };
  std::unordered_map<StorageId, Gradient> states;
  for (const StorageId gradient : gradients) states[gradient].current = gradient;
  Instructions calls;
  const auto use = [&](StorageView& view) {
    const auto state = states.find(view.storage);
    if (state == states.end()) return;
    view.storage = state->second.current;
    if (auto fill = std::exchange(state->second.fill, std::nullopt))
      calls.push_back(std::move(*fill));
  };
  for (Instruction& call : schedule.calls) {
    Gradient* overwritten = nullptr;
    for (StorageView& output : call.outputs) {
      const auto state = states.find(output.storage);
      if (state == states.end() || !schedule.Overwrites(call, output)) continue;
      const Storage& old = schedule.storages[output.storage];
      overwritten = &(state->second = {schedule.AddStorage({old.bytes, old.label})});
    }
    ForEachOperand(call, use);
    if (overwritten != nullptr && call.op->name() == FillOp::kName && call.inputs.empty()) {
      overwritten->fill = std::move(call);
    } else {
      calls.push_back(std::move(call));
    }
  }
  std::ranges::for_each(schedule.results, use);
  schedule.calls = std::move(calls);
  return schedule;
}

Schedule UpdateEarly(Schedule schedule) {
  const auto is_temporary = [&](const StorageView& view) {
    return schedule.IsTemporary(view.storage);
  };
  int previous = 0;
  for (int id = 0; id < std::ssize(schedule.calls); ++id) {
    const Instruction& call = schedule.calls[id];
    if (dynamic_cast<const ParameterUpdate*>(call.op.get()) == nullptr) continue;
    if (std::ranges::any_of(call.inputs, is_temporary))
      id = UpdateMover(schedule, id, previous).Move();
    previous = id;
  }
  return schedule;
}

}  // namespace tally::internal
