// Each call joins the earliest wave that it can. It may follow calls of the same wave only if each
// of its parts depends on a single strand. Dependence is judged by planned addresses, so it covers
// the reuse of an arena as well.

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <ranges>
#include <utility>

#include "tally/graph/run/waves.h"
#include "tally/ops/update/update_op.h"

namespace tally::internal {
namespace {

// In barriers. With less work, moving operands between the cores' caches takes longer than a
// second core saves.
constexpr int64_t kLeastPartCost = 2;
constexpr int64_t kLeastSegmentCost = 32;

// In multiply-adds. A kernel that costs more has a parallel loop of its own.
constexpr int64_t kOwnLoopCost = int64_t{1} << 20;

// Beside larger parts a barrier is nothing, and a kernel's own loop lets threads help each other.
constexpr int64_t kMostPartCost = int64_t{1} << 26;

// Each part reads the operands that are not cut, and must do this much for each of their elements.
constexpr int64_t kLeastReuse = 64;

// Planning takes time that grows with the square of this.
constexpr size_t kMostSegmentCalls = 192;

bool IsWorthCutting(const CutCall& cut) {
  int64_t shared = 0;
  for (const CutCall::Cut& operand : cut.cuts) {
    if (operand.unit_bytes == 0) {
      const TensorSpec& spec = *operand.specs[0];
      shared +=
          static_cast<int64_t>(std::min(spec.bytes(), spec.ExtentBytes()) / SizeOf(spec.dtype));
    }
  }
  return cut.call.cost * cut.parts < kOwnLoopCost || cut.call.cost >= kLeastReuse * shared;
}

// The operator of `call`, if that is an update that a segment takes a parameter at a time.
const ParameterUpdate* UpdateOf(const PlacedCall& call) {
  return call.input_count <= kMostSegmentCalls ? dynamic_cast<const ParameterUpdate*>(call.op)
                                               : nullptr;
}

// An update as one call that counts the step, if it has a count, and one for each parameter.
std::vector<CutCall> ByParameter(const PlacedCall& call, const ParameterUpdate& update) {
  const size_t each = update.TargetsPerParameter();
  const std::span<const PlacedOperand> targets = std::span(call.operands).subspan(call.input_count);
  const std::span<const PlacedOperand> shared = targets.subspan(each * call.input_count);
  std::vector<CutCall> calls;
  const auto add = [&](std::shared_ptr<const Operator> op, std::vector<PlacedOperand> operands,
                       size_t outputs, int64_t cost) {
    const size_t inputs = operands.size() - outputs;
    calls.push_back({.call = {.op = op ? op.get() : call.op,
                              .label = call.label,
                              .operands = std::move(operands),
                              .input_count = inputs,
                              .cost = cost,
                              .step = call.step},
                     .own_op = std::move(op)});
  };
  if (!shared.empty()) add(nullptr, {shared.begin(), shared.end()}, shared.size(), 0);
  for (size_t i = 0; i < call.input_count; ++i) {
    std::vector<PlacedOperand> operands = {call.operands[i]};
    operands.insert(operands.end(), shared.begin(), shared.end());
    operands.insert(operands.end(), &targets[i * each], &targets[i * each] + each);
    const Specs specs(each, *call.operands[i].spec);
    add(update.OfCounted(static_cast<int>(i)), std::move(operands), each, update.Cost({}, specs));
  }
  return calls;
}

class WavePlanner {
 public:
  WavePlanner(std::span<const PlacedCall> calls, size_t begin, size_t end, const Executor& executor)
      : threads_(executor.threads()), barrier_cost_(executor.barrier_cost()), segment_{begin, end} {
    for (const PlacedCall& call : calls.subspan(begin, end - begin)) {
      if (const ParameterUpdate* update = UpdateOf(call)) {
        for (CutCall& one : ByParameter(call, *update)) Add(std::move(one));
      } else {
        Add({call});
      }
    }
  }

  // Nothing if the calls would be as quick one after another.
  std::optional<Segment> Finish() && {
    bool gains = false;
    for (Strands& strands : waves_)
      gains |= segment_.waves.emplace_back(ShareOut(strands)).size() > 1;
    return gains ? std::optional(std::move(segment_)) : std::nullopt;
  }

 private:
  static constexpr int kNewStrand = -1;
  static constexpr int kNoThread = -1;

  struct Strand {
    Segment::Strand pieces;
    int64_t cost = 0;
    int thread = kNoThread;  // That of its rows.
  };
  using Strands = std::vector<Strand>;

  struct Place {
    size_t wave = 0;
    std::vector<int> strands;  // By part.
  };

  struct Placed {
    MemoryUse whole;
    std::vector<MemoryUse> parts;
    Place place;
  };

  void Add(CutCall call) {
    Placed placed{MemoryUse(call, 0)};
    const std::vector<const Placed*> latest = LatestConflicts(placed.whole);
    Locate(call, latest, placed);
    // It takes as many parts as it has rows and work for, or as let it follow those before it.
    for (int parts = threads_; parts > 1 && call.call.cost / parts <= kMostPartCost; parts /= 2) {
      std::optional<CutCall> cut = CutInParts(call, parts, segment_.specs);
      if (!cut || !IsWorthCutting(*cut)) continue;
      Placed in_parts{placed.whole};
      Locate(*cut, latest, in_parts);
      const bool is_large = cut->call.cost >= kLeastPartCost * barrier_cost_;
      if (is_large || in_parts.place.wave < placed.place.wave) {
        call = std::move(*cut);
        placed = std::move(in_parts);
        break;
      }
    }
    Append(call, placed.place);
    segment_.calls.push_back(std::move(call));
    placed_.push_back(std::move(placed));
  }

  // The calls that one with this use must follow, in the last wave that has any.
  std::vector<const Placed*> LatestConflicts(const MemoryUse& use) const {
    std::vector<const Placed*> latest;
    for (const Placed& other : std::views::reverse(placed_)) {
      const size_t wave = latest.empty() ? 0 : latest.front()->place.wave;
      if (other.place.wave < wave || !other.whole.Conflicts(use)) continue;
      if (other.place.wave > wave) latest.clear();
      latest.push_back(&other);
    }
    return latest;
  }

  static void Locate(const CutCall& call, std::span<const Placed* const> latest, Placed& placed) {
    for (int part = 0; part < call.parts; ++part) placed.parts.emplace_back(call, part);
    Place& place = placed.place;
    place = {latest.empty() ? 0 : latest.front()->place.wave, std::vector(call.parts, kNewStrand)};
    if (!FollowStrands(latest, placed))
      place = {place.wave + 1, std::vector(call.parts, kNewStrand)};
  }

  // Whether each part depends on at most one strand, and on another than the other parts do.
  static bool FollowStrands(std::span<const Placed* const> latest, Placed& placed) {
    std::vector<int>& strands = placed.place.strands;
    for (size_t part = 0; part < strands.size(); ++part) {
      for (const Placed* other : latest) {
        for (size_t i = 0; i < other->parts.size(); ++i) {
          const int strand = other->place.strands[i];
          if (strand == strands[part] || !other->parts[i].Conflicts(placed.parts[part])) continue;
          if (strands[part] != kNewStrand || std::ranges::count(strands, strand) > 0) return false;
          strands[part] = strand;
        }
      }
    }
    return true;
  }

  void Append(const CutCall& call, Place& place) {
    if (place.wave == waves_.size()) waves_.emplace_back();
    Strands& strands = waves_[place.wave];
    for (int part = 0; part < call.parts; ++part) {
      int& index = place.strands[part];
      if (index == kNewStrand) {
        index = static_cast<int>(strands.size());
        strands.push_back({.thread = call.parts > 1 ? part * threads_ / call.parts : kNoThread});
      }
      strands[index].pieces.push_back({static_cast<uint32_t>(segment_.calls.size()), part});
      strands[index].cost += call.call.cost;
    }
  }

  // A thread gets the same rows in every wave. The other strands even out the load, longest first.
  Segment::Wave ShareOut(Strands& strands) const {
    std::ranges::sort(strands, {}, [](const Strand& strand) {
      return std::pair(strand.thread == kNoThread, -strand.cost);
    });
    std::vector<Segment::Wave> shares(threads_);
    std::vector<int64_t> loads(threads_);
    Segment::Strand all;
    for (const Strand& strand : strands) {
      const int64_t thread = strand.thread != kNoThread
                                 ? strand.thread
                                 : std::ranges::min_element(loads) - loads.begin();
      shares[thread].push_back(strand.pieces);
      loads[thread] += strand.cost;
      all.insert(all.end(), strand.pieces.begin(), strand.pieces.end());
    }
    if (std::reduce(loads.begin(), loads.end()) - std::ranges::max(loads) < barrier_cost_)
      return {all};

    const size_t depth = std::ranges::max_element(shares, {}, &Segment::Wave::size)->size();
    Segment::Wave wave;
    for (Segment::Wave& share : shares) {
      share.resize(depth);
      std::ranges::move(share, std::back_inserter(wave));
    }
    return wave;
  }

  const int threads_;
  const int64_t barrier_cost_;
  Segment segment_;
  std::vector<Placed> placed_;  // As the segment's calls are.
  std::vector<Strands> waves_;
};

bool MayJoinASegment(const PlacedCall& call) {
  return !call.can_fail &&
         (call.operands.size() <= Segment::kMostOperands || UpdateOf(call) != nullptr);
}

}  // namespace

std::vector<Segment> PlanWaves(std::span<const PlacedCall> calls, const Executor& executor) {
  std::vector<Segment> segments;
  for (size_t begin = 0; begin < calls.size();) {
    const size_t limit = std::min(calls.size(), begin + kMostSegmentCalls);
    size_t end = begin;
    int64_t cost = 0;
    for (; end < limit && MayJoinASegment(calls[end]); ++end) {
      cost += std::min(calls[end].cost, kMostPartCost);
    }
    const auto count = static_cast<int64_t>(end - begin);
    if (count > 1 && cost >= std::max(kLeastSegmentCost, count / 2) * executor.barrier_cost()) {
      if (auto segment = WavePlanner(calls, begin, end, executor).Finish()) {
        segments.push_back(std::move(*segment));
      }
    }
    begin = std::max(end, begin + 1);
  }
  return segments;
}

}  // namespace tally::internal
