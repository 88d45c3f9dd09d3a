#include "tally/graph/fit/slice.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "tally/base/message.h"
#include "tally/graph/fit/loop.h"
#include "tally/imperative/builtin/basic_ops.h"

namespace tally::internal {
namespace {

// Each search for a loop passes over all calls, so a long graph gets fewer.
constexpr int64_t kFewestSeeds = 6;
constexpr int64_t kSearchedCalls = 16'384;

class Slicer {
 public:
  Slicer(Schedule& schedule, bool may_coarsen) : schedule_(schedule), may_coarsen_(may_coarsen) {}

  bool has_coarsened() const { return has_coarsened_; }

  // A value is worth slicing if it is larger than a slice of the largest.
  Instructions Slice(Instructions calls, int64_t slices, int64_t seeds) {
    std::set<NodeId> tried;
    size_t least_bytes = 0;
    for (; seeds > 0; --seeds) {
      const auto worth = [&](const Instruction& call) {
        return tried.contains(call.origin) ? 0 : SeedBytes(call);
      };
      const auto seed = std::ranges::max_element(calls, {}, worth);
      if (seed == calls.end() || worth(*seed) <= least_bytes) break;
      least_bytes = std::max(least_bytes, worth(*seed) / slices);
      tried.insert(seed->origin);
      const std::optional<Loop> loop =
          FindLoop(schedule_, calls, seed - calls.begin(), may_coarsen_);
      if (loop && loop->MostSlices() > 1) calls = Unroll(std::move(calls), *loop, slices);
    }
    return calls;
  }

 private:
  size_t SeedBytes(const Instruction& call) const {
    const StorageView& output = call.outputs.front();
    const Role role = schedule_.storages[output.storage].label.role;
    const bool is_activation = role == Role::kActivation || role == Role::kActivationGradient;
    return is_activation && !call.is_part && call.op->traits().may_repeat() ? output.spec.bytes()
                                                                            : 0;
  }

  Instructions Unroll(Instructions calls, const Loop& loop, int64_t wanted) {
    const int64_t slices = std::min(wanted, loop.MostSlices());
    has_coarsened_ |= loop.has_coarsened;
    Note(calls, loop, slices);
    Instructions unrolled;
    unrolled.reserve(calls.size() +
                     (slices - 1) * std::ranges::count(loop.places, Loop::Place::kInside));
    const auto move_all = [&](Loop::Place place) {
      for (size_t id = 0; id < calls.size(); ++id) {
        if (loop.places[id] == place) unrolled.push_back(std::move(calls[id]));
      }
    };
    move_all(Loop::Place::kBefore);
    std::vector<std::vector<StorageView>> last_outputs(calls.size());
    for (int64_t turn = 0; turn < slices; ++turn) {
      const int64_t slice = loop.order == Split::Order::kDescending ? slices - 1 - turn : turn;
      const int64_t begin = loop.units * slice / slices;
      const int64_t end = loop.units * (slice + 1) / slices;
      Instructions body;
      for (size_t id = 0; id < calls.size(); ++id) {
        if (loop.places[id] != Loop::Place::kInside) continue;
        const Loop::Member& member = loop.members[id];
        std::optional<Instruction> part = PartOf(calls[id], member, begin, end, loop.units);
        if (!part) continue;
        Continue(*part, member.split, last_outputs[id], /*is_last=*/turn + 1 == slices);
        last_outputs[id] = body.emplace_back(std::move(*part)).outputs;
      }
      if (wanted >= 2 * slices) body = Slice(std::move(body), wanted / slices, kFewestSeeds);
      for (Instruction& part : body) unrolled.emplace_back(std::move(part)).is_part = true;
    }
    move_all(Loop::Place::kAfter);
    return unrolled;
  }

  // Empty if the call has none of these units.
  static std::optional<Instruction> PartOf(const Instruction& call, const Loop::Member& member,
                                           int64_t begin, int64_t end, int64_t units) {
    if (member.rows != member.length) {
      const auto own_row = [&](int64_t unit) {
        return std::clamp<int64_t>(member.rows / units * unit - member.first, 0, member.length);
      };
      begin = own_row(begin);
      end = own_row(end);
      units = member.length;
    }
    if (begin == end) return std::nullopt;
    const Specs inputs = SpecsOf(call.inputs);
    const Specs outputs = SpecsOf(call.outputs);
    const CallPart part{member.split, inputs, outputs, begin, end, units};
    const auto cut = [&](std::vector<StorageView>& views, const std::vector<int>& axes) {
      for (size_t i = 0; i < views.size(); ++i) {
        if (axes[i] == Split::kWhole) continue;
        TensorSpec& spec = views[i].spec;
        views[i].offset +=
            part.Offset(spec.shape[axes[i]]) * spec.strides[axes[i]] * SizeOf(spec.dtype);
        spec = part.Of(spec, axes[i]);
      }
    };
    Instruction result = call;
    cut(result.inputs, member.split.input_axes);
    cut(result.outputs, member.split.output_axes);
    if (std::shared_ptr<const Operator> op = call.op->ForPart(part)) result.op = std::move(op);
    return result;
  }

  // Has `part` go on from the sum or the state that the part before it left in `earlier`.
  void Continue(Instruction& part, const Split& split, const std::vector<StorageView>& earlier,
                bool is_last) {
    if (split.sum != Split::kNoSum && !earlier.empty()) {
      part.inputs.resize(split.sum);
      part.inputs.insert(part.inputs.end(), earlier.begin(), earlier.end());
    }
    for (const auto [input, output] : split.carries) {
      if (!earlier.empty()) part.inputs[input] = earlier[output];
      StorageView& state = part.outputs[output];
      if (!is_last) state = schedule_.AddTemporary(state.spec, *part.label);
    }
  }

  void Note(const Instructions& calls, const Loop& loop, int64_t slices) {
    std::vector<const Instruction*> inside;
    bool carries_state = false;
    for (size_t id = 0; id < calls.size(); ++id) {
      if (loop.places[id] != Loop::Place::kInside) continue;
      inside.push_back(&calls[id]);
      carries_state |= !loop.members[id].split.carries.empty();
    }
    std::string note = Message("sliced in ", slices, carries_state ? " along time" : "", ": ",
                               inside.size(), " calls, from ", inside.front()->label->Path(),
                               " to ", inside.back()->label->Path());
    if (std::ranges::count(schedule_.notes, note) == 0) schedule_.notes.push_back(std::move(note));
  }

  Schedule& schedule_;
  const bool may_coarsen_;
  bool has_coarsened_ = false;
};

Instructions SeparateRows(Schedule& schedule) {
  Instructions calls;
  for (Instruction& call : schedule.calls) {
    const Specs inputs = SpecsOf(call.inputs);
    if (const auto two = call.op->AsTwoCalls(inputs)) {
      const StorageView rows = schedule.AddTemporary(two->rows->Infer(inputs).front(), *call.label);
      calls.push_back(
          {two->rows, call.label, std::exchange(call.inputs, {rows}), {rows}, call.origin});
      call.op = two->rest;
    }
    calls.push_back(std::move(call));
  }
  return calls;
}

// The ones from which Backward starts. They read the loss only to fail with it.
bool IsFirstGradient(const Instruction& call) {
  return call.is_backward() && call.op->name() == FillOp::kName && call.inputs.size() == 1 &&
         call.inputs.front().spec.size() == 1;
}

// Has each leaf's gradient fail with its loss instead, once its terms have been added up.
Instructions DetachFromLosses(Schedule& schedule) {
  Instructions calls;
  std::vector<StorageView> losses;
  // By storage, the latest loss that it comes from.
  std::vector<int> loss_of(schedule.storages.size(), kNoId);
  // By gradient, where its FailWith for this loss is in `calls`, while nothing has read the sum.
  std::map<StorageId, size_t> last_edges;
  // By storage, among the outputs of the call in hand. An update has too many to search.
  std::vector<const StorageView*> outputs(schedule.storages.size());
  for (Instruction& call : schedule.calls) {
    for (const StorageView& output : call.outputs) outputs[output.storage] = &output;
    int loss = kNoId;
    if (IsFirstGradient(call)) {
      loss = static_cast<int>(losses.size());
      losses.push_back(std::exchange(call.inputs, {}).front());
      last_edges.clear();
    }
    for (const StorageView& input : call.inputs) {
      if (call.is_backward()) loss = std::max(loss, loss_of[input.storage]);
      const StorageView* output = outputs[input.storage];
      if (output == nullptr || *output != input) last_edges.erase(input.storage);
    }
    calls.push_back(call);
    for (const StorageView& output : call.outputs) {
      outputs[output.storage] = nullptr;
      const bool is_leafs = schedule.storages[output.storage].label.role == Role::kGradient ||
                            !schedule.IsTemporary(output.storage);
      loss_of[output.storage] = is_leafs ? kNoId : loss;
      if (!is_leafs || loss == kNoId) continue;
      const auto [edge, is_first] = last_edges.try_emplace(output.storage, calls.size());
      if (!is_first) calls[std::exchange(edge->second, calls.size())].op = nullptr;
      calls.push_back(FailWith(output, {losses[loss]}, call));
    }
  }
  std::erase_if(calls, [](const Instruction& call) { return call.op == nullptr; });
  return calls;
}

// Gives each piece of a temporary that no operand crosses a storage of its own, which is live only
// while that piece is in use. This is what makes slices save memory.
Schedule SplitStorages(Schedule schedule) {
  const std::vector<bool> internal = schedule.Internal();
  std::vector<SmallVector<StorageView*, 4>> operands(internal.size());
  for (Instruction& call : schedule.calls) {
    ForEachOperand(call, [&](StorageView& operand) {
      if (internal[operand.storage]) operands[operand.storage].push_back(&operand);
    });
  }
  const auto is_empty = [](const StorageView* view) { return view->spec.size() == 0; };
  for (StorageId storage = 0; storage < std::ssize(operands); ++storage) {
    auto& views = operands[storage];
    if (std::ranges::any_of(views, is_empty)) continue;
    std::ranges::sort(views, {}, &StorageView::offset);
    for (auto first = views.begin(); first != views.end();) {
      const size_t begin = (*first)->offset;
      size_t end = EndOf(**first);
      auto last = first;
      for (; last != views.end() && (*last)->offset < end; ++last)
        end = std::max(end, EndOf(**last));
      if (first == views.begin() && last == views.end()) break;
      const StorageId piece = schedule.AddStorage({end - begin, schedule.storages[storage].label});
      for (; first != last; ++first) **first = {piece, (*first)->offset - begin, (*first)->spec};
    }
  }
  return schedule;
}

}  // namespace

Schedule PrepareForSlices(Schedule schedule) {
  schedule.calls = SeparateRows(schedule);
  schedule.calls = DetachFromLosses(schedule);
  return schedule;
}

Sliced SliceCalls(Schedule schedule, int64_t slices, bool may_coarsen) {
  Slicer slicer(schedule, may_coarsen);
  const int64_t seeds = kFewestSeeds + kSearchedCalls / (slices * std::ssize(schedule.calls) + 1);
  schedule.calls = slicer.Slice(std::move(schedule.calls), slices, seeds);
  return {SplitStorages(std::move(schedule)), slicer.has_coarsened()};
}

}  // namespace tally::internal
