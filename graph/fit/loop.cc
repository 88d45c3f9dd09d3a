// A loop is sound if each storage that it writes is cut at the same bytes by every call inside that
// touches it. Then no slice sees another's memory, whatever reshapes and transposes lie between.

#include "tally/graph/fit/loop.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <unordered_map>
#include <utility>

namespace tally::internal {
namespace {

using Place = Loop::Place;

// For each call, the earlier ones that it must follow.
std::vector<Ids> Predecessors(const Instructions& calls) {
  struct Accesses {
    int writer = kNoId;
    Ids readers;  // Since then.
  };
  std::unordered_map<StorageId, Accesses> by_storage;
  int last_random = kNoId;
  int last_effect = kNoId;
  std::vector<Ids> predecessors(calls.size());
  for (int id = 0; id < std::ssize(calls); ++id) {
    const auto follow = [&](int earlier) {
      if (earlier != kNoId && earlier != id) predecessors[id].push_back(earlier);
    };
    for (const StorageView& input : calls[id].inputs) {
      Accesses& accesses = by_storage[input.storage];
      follow(accesses.writer);
      accesses.readers.push_back(id);
    }
    for (const StorageView& output : calls[id].outputs) {
      const Accesses earlier = std::exchange(by_storage[output.storage], {id});
      follow(earlier.writer);
      std::ranges::for_each(earlier.readers, follow);
    }
    const OpTraits traits = calls[id].op->traits();
    if (traits.random) follow(std::exchange(last_random, id));
    if (traits.has_side_effects && !traits.repeatable) follow(std::exchange(last_effect, id));
  }
  return predecessors;
}

// The bytes of a storage that the slices of an operand divide among them.
struct CutRange {
  bool operator==(const CutRange&) const = default;

  size_t begin = 0;
  size_t bytes = 0;
};

// Empty unless the operand's slices along `axis` lie one after the other.
std::optional<CutRange> RangeOf(const StorageView& view, int axis) {
  if (axis == Split::kWhole) return std::nullopt;
  const auto length = static_cast<size_t>(view.spec.shape[axis]);
  const size_t step = view.spec.strides[axis] * SizeOf(view.spec.dtype);
  if (step == 0 || view.offset % step + view.spec.ExtentBytes() > length * step)
    return std::nullopt;
  return CutRange{view.offset - view.offset % step, length * step};
}

// What the calls inside a loop do with one storage.
struct LoopUse {
  // Both uses together, unless slices would then see each other's work.
  std::optional<LoopUse> With(const LoopUse& other) const {
    const LoopUse both{range == other.range ? range : std::nullopt, written || other.written};
    return both.written && !both.range ? std::nullopt : std::optional(both);
  }

  std::optional<CutRange> range;  // Empty unless all cut it alike.
  bool written = false;           // With no range, it is a sum or a state, and has only one user.
};

class LoopFinder {
 public:
  LoopFinder(const Schedule& schedule, const Instructions& calls, bool may_coarsen)
      : schedule_(schedule), calls_(calls), may_coarsen_(may_coarsen) {
    loop_.places.resize(calls.size());
    loop_.members.resize(calls.size());
  }

  std::optional<Loop> From(size_t seed) && {
    if (!Join(seed, /*may_sum=*/false)) return std::nullopt;
    predecessors_ = Predecessors(calls_);
    for (size_t id = seed + 1; id < calls_.size(); ++id) {
      if (Follows(id, Place::kInside) || Follows(id, Place::kAfter)) {
        JoinOrPutAfter(id);
      } else if (IsSibling(id)) {
        Join(id, /*may_sum=*/true);
      }
    }
    PullInProducers();
    for (size_t id = 0; id < calls_.size(); ++id) {
      if (loop_.places[id] != Place::kUndecided) continue;
      if (Follows(id, Place::kInside)) {
        JoinOrPutAfter(id);
      } else {
        loop_.places[id] = id > seed || Follows(id, Place::kAfter) ? Place::kAfter : Place::kBefore;
      }
    }
    return std::move(loop_);
  }

 private:
  bool Follows(size_t id, Place place) const {
    return std::ranges::any_of(predecessors_[id],
                               [&](int earlier) { return loop_.places[earlier] == place; });
  }

  // Whether it reads a gradient that the loop cuts, as a weight's gradient does beside an input's.
  bool IsSibling(size_t id) const {
    return std::ranges::any_of(calls_[id].inputs, [&](const StorageView& input) {
      const auto use = uses_.find(input.storage);
      return use != uses_.end() && use->second.range &&
             schedule_.storages[input.storage].label.role == Role::kActivationGradient;
    });
  }

  void JoinOrPutAfter(size_t id) {
    if (Follows(id, Place::kAfter) || !Join(id, /*may_sum=*/true)) loop_.places[id] = Place::kAfter;
  }

  // What the loop needs goes inside too, unless something that cannot needs it as well.
  void PullInProducers() {
    std::vector<bool> needed(calls_.size());
    std::vector<bool> needed_before(calls_.size());
    for (size_t id = calls_.size(); id-- > 0;) {
      Place& place = loop_.places[id];
      if (place == Place::kUndecided && needed[id] &&
          (needed_before[id] || !Join(id, /*may_sum=*/false))) {
        place = Place::kBefore;
      }
      if (place != Place::kInside && place != Place::kBefore) continue;
      for (const int earlier : predecessors_[id]) {
        needed[earlier] = true;
        if (place == Place::kBefore) needed_before[earlier] = true;
      }
    }
  }

  bool Join(size_t id, bool may_sum) {
    const Instruction& call = calls_[id];
    const auto is_empty = [](const StorageView& view) { return view.spec.size() == 0; };
    if (call.is_part || !call.op->traits().may_repeat() ||
        std::ranges::any_of(call.inputs, is_empty) || std::ranges::any_of(call.outputs, is_empty)) {
      return false;
    }
    for (Split& split : call.op->SplitsOf(SpecsOf(call.inputs), SpecsOf(call.outputs))) {
      if (split.sum != Split::kNoSum && !may_sum) continue;
      Loop::Member member = MemberFor(call, std::move(split));
      if (!Admit(call, member)) continue;
      loop_.places[id] = Place::kInside;
      loop_.members[id] = std::move(member);
      return true;
    }
    return false;
  }

  // A sum may run over only some of the loop's rows, as a recurrent weight's leaves out a step.
  Loop::Member MemberFor(const Instruction& call, Split split) const {
    Loop::Member member{std::move(split)};
    const auto note_length = [&](const std::vector<StorageView>& views,
                                 const std::vector<int>& axes) {
      for (size_t i = 0; i < views.size() && member.length == 0; ++i) {
        if (axes[i] != Split::kWhole) member.length = views[i].spec.shape[axes[i]];
      }
    };
    note_length(call.inputs, member.split.input_axes);
    note_length(call.outputs, member.split.output_axes);
    member.rows = member.length;
    if (member.split.sum == Split::kNoSum) return member;

    const StorageView& first = call.inputs.front();
    const std::optional<CutRange> own = RangeOf(first, member.split.input_axes.front());
    const auto use = uses_.find(first.storage);
    if (!own || use == uses_.end() || !use->second.written) return member;
    const CutRange all = use->second.range.value_or(*own);
    const size_t step = own->bytes / member.length;
    if (all.begin <= own->begin && own->begin + own->bytes <= all.begin + all.bytes &&
        all.begin % step == 0 && all.bytes % step == 0) {
      member.first = static_cast<int64_t>((own->begin - all.begin) / step);
      member.rows = static_cast<int64_t>(all.bytes / step);
    }
    return member;
  }

  // Notes what `member` does, if the loop stays sound.
  bool Admit(const Instruction& call, const Loop::Member& member) {
    const Split& split = member.split;
    const int64_t units = UnitsWith(call, member);
    const bool coarsens = loop_.units != 0 && units < loop_.units;
    const bool is_ordered = split.order != Split::Order::kAny;
    if (units < 2 || member.rows < 2 * split.least_length || (coarsens && !may_coarsen_) ||
        (is_ordered && loop_.order != Split::Order::kAny && loop_.order != split.order) ||
        !AcceptsParts(call, member)) {
      return false;
    }
    const auto uses = UsesWith(call, member);
    if (!uses) return false;
    for (const auto& [storage, use] : *uses) uses_.insert_or_assign(storage, use);
    loop_.units = units;
    loop_.has_coarsened |= coarsens;
    if (is_ordered) loop_.order = split.order;
    return true;
  }

  int64_t UnitsWith(const Instruction& call, const Loop::Member& member) const {
    int64_t units = std::gcd(loop_.units, member.rows);
    if (member.rows != member.length) return units;
    const auto divide = [&](const std::vector<StorageView>& views, const std::vector<int>& axes) {
      for (size_t i = 0; i < views.size(); ++i) {
        if (axes[i] != Split::kWhole) units = std::gcd(units, views[i].spec.shape[axes[i]]);
      }
    };
    divide(call.inputs, member.split.input_axes);
    divide(call.outputs, member.split.output_axes);
    return units;
  }

  // A failure stays on a buffer until all of it is overwritten at once. So slices write no input
  // of the graph, which would keep the failure of an earlier replay.
  bool AcceptsParts(const Instruction& call, const Loop::Member& member) const {
    const CallPart most{member.split, {}, {}, 1, member.length, member.length};
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      const int axis = member.split.input_axes[i];
      if (!call.op->AcceptsLayout(i, most.Of(call.inputs[i].spec, axis))) return false;
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const int axis = member.split.output_axes[i];
      const StorageView& output = call.outputs[i];
      if (axis != Split::kWhole &&
          (!schedule_.IsTemporary(output.storage) || !RangeOf(output, axis))) {
        return false;
      }
    }
    return true;
  }

  // The uses of the call's storages, if it were inside.
  std::optional<std::unordered_map<StorageId, LoopUse>> UsesWith(const Instruction& call,
                                                                 const Loop::Member& member) const {
    std::unordered_map<StorageId, LoopUse> uses;
    const auto add = [&](StorageId storage, const LoopUse& use) {
      const auto& among = uses.contains(storage) ? uses : uses_;
      const auto known = among.find(storage);
      const std::optional<LoopUse> both = known == among.end() ? use : known->second.With(use);
      if (both) uses.insert_or_assign(storage, *both);
      return both.has_value();
    };
    const Split& split = member.split;
    const bool is_partial = member.rows != member.length;
    for (int i = is_partial ? 1 : 0; i < std::ssize(call.inputs); ++i) {
      const StorageView& input = call.inputs[i];
      const bool is_sum = split.sum != Split::kNoSum && i >= split.sum;
      if (is_sum && input == call.outputs[i - split.sum]) continue;
      if (!add(input.storage, {is_partial ? std::nullopt : RangeOf(input, split.input_axes[i])})) {
        return std::nullopt;
      }
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const StorageView& output = call.outputs[i];
      if (!add(output.storage, {RangeOf(output, split.output_axes[i]), /*written=*/true}))
        return std::nullopt;
    }
    return uses;
  }

  const Schedule& schedule_;
  const Instructions& calls_;
  const bool may_coarsen_;
  std::vector<Ids> predecessors_;
  std::unordered_map<StorageId, LoopUse> uses_;
  Loop loop_;
};

}  // namespace

int64_t Loop::MostSlices() const {
  int64_t least_units = 1;
  for (size_t id = 0; id < places.size(); ++id) {
    if (places[id] != Place::kInside) continue;
    least_units =
        std::max(least_units, DivideUp(members[id].split.least_length, members[id].rows / units));
  }
  return units / least_units;
}

std::optional<Loop> FindLoop(const Schedule& schedule, const Instructions& calls, size_t seed,
                             bool may_coarsen) {
  return LoopFinder(schedule, calls, may_coarsen).From(seed);
}

}  // namespace tally::internal
