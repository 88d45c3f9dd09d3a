#include "tally/graph/fit/fit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tally/base/message.h"
#include "tally/graph/fit/gradients.h"
#include "tally/graph/fit/recompute.h"
#include "tally/graph/fit/slice.h"

namespace tally::internal {
namespace {

// Each slice has calls of its own, and planning takes time and memory for each call.
size_t MostCalls(size_t plain_calls) { return 4 * plain_calls + 16'384; }

// The plans of a graph: each way to slice it, with each choice of values to recompute. They are
// estimated as the search needs them, from the fewest slices on. Only the estimates are kept,
// because a graph in many slices is large.
class PlanSearch {
 public:
  PlanSearch(const Ir& traced, const Target& target, absl::FunctionRef<Planned(Ir)> finish)
      : finish_(finish), whole_(traced, target), prepared_(PrepareForSlices(whole_)) {
    const std::vector<Recomputer::Choice> choices = Add({}, whole_);
    plain_time_ = choices.front().time;
    for (Series& series : series_) {
      series.time = series.next_time = plain_time_;
      series.lowest_peak = choices.back().peak_bytes;
    }
  }

  std::optional<Planned> Quickest(const Room& room) {
    const auto time_if_fitting = [&](const Candidate& candidate) {
      return room.Holds(candidate.bytes) ? candidate.choice.time : INFINITY;
    };
    while (true) {
      Candidate& quickest = *std::ranges::min_element(candidates_, {}, time_if_fitting);
      const double time = time_if_fitting(quickest);
      if (SliceFurther(time)) continue;
      if (std::isinf(time)) return std::nullopt;
      Planned planned = Finish(quickest);
      if (!room.Holds(quickest.bytes)) continue;
      for (const Candidate& other : candidates_) {
        if (other.choice.time < time)
          planned.quicker_bytes = std::min(planned.quicker_bytes, other.bytes);
      }
      return planned;
    }
  }

  // Once Quickest has found none. Its `need_bytes` is the least room for which that would.
  Planned Smallest() {
    while (true) {
      Candidate& smallest = *std::ranges::min_element(candidates_, {}, &Candidate::bytes);
      Planned planned = Finish(smallest);
      planned.need_bytes = smallest.bytes;
      if (smallest.bytes == std::ranges::min(candidates_, {}, &Candidate::bytes).bytes)
        return planned;
    }
  }

 private:
  struct Slicing {
    bool operator==(const Slicing&) const = default;

    int64_t slices = 1;
    bool may_coarsen = false;
  };
  struct Candidate {
    Slicing slicing;
    Recomputer::Choice choice;
    size_t bytes;  // The estimate, or what the planner needs if that is known and more.
  };
  // Twice the slices each time. In one series a loop takes in all that it can. In the other it
  // keeps its rows apart, so it may cover less, such as the last layer alone.
  struct Series {
    // It closes after two rounds that have lowered neither peak by a 32nd.
    void Learn(const std::vector<Recomputer::Choice>& choices) {
      const auto lowers = [](size_t& peak, size_t to) {
        return std::exchange(peak, std::min(peak, to)) > to + to / 32;
      };
      const bool lowers_sliced = lowers(sliced_peak, choices.front().peak_bytes);
      const bool lowers_lowest = lowers(lowest_peak, choices.back().peak_bytes);
      idle_rounds = lowers_sliced || lowers_lowest ? 0 : idle_rounds + 1;
      is_open &= idle_rounds < 2;
      const double added_time = choices.front().time - std::exchange(time, choices.front().time);
      next_time = time + 2 * added_time;
    }

    Slicing slicing;
    bool is_open = false;
    double time = 0;
    double next_time = 0;
    size_t lowest_peak = 0;
    size_t sliced_peak = SIZE_MAX;  // Without recomputation.
    int idle_rounds = 0;
  };

  std::vector<Recomputer::Choice> Add(Slicing slicing, Schedule schedule) {
    latest_slicing_ = slicing;
    std::vector<Recomputer::Choice> choices =
        latest_.emplace(UpdateEarly(std::move(schedule))).Choices();
    for (const Recomputer::Choice& choice : choices)
      candidates_.push_back({slicing, choice, choice.peak_bytes});
    return choices;
  }

  // False if more slices would not take less than `time`.
  bool SliceFurther(double time) {
    auto* const series = std::ranges::find_if(
        series_, [&](const Series& one) { return one.is_open && one.next_time < time; });
    if (series == series_.end()) return false;
    Slicing& slicing = series->slicing;
    slicing.slices *= 2;
    latest_.reset();
    Sliced sliced = SliceCalls(prepared_, slicing.slices, slicing.may_coarsen);
    // Until a loop has coarsened, the two series are the same.
    if (sliced.has_coarsened && series_.back().slicing.slices == 1) series_.back().is_open = true;
    const size_t calls = sliced.schedule.calls.size();
    const size_t added_calls = calls - prepared_.calls.size();
    series->is_open = added_calls > 0 && 2 * calls <= MostCalls(whole_.calls.size());
    if (added_calls > 0) series->Learn(Add(slicing, std::move(sliced.schedule)));
    return true;
  }

  Schedule ScheduleOf(const Candidate& candidate) {
    if (!latest_ || latest_slicing_ != candidate.slicing) {
      const auto [slices, may_coarsen] = candidate.slicing;
      latest_.reset();
      latest_.emplace(
          UpdateEarly(slices == 1 ? whole_ : SliceCalls(prepared_, slices, may_coarsen).schedule));
    }
    return (*std::exchange(latest_, std::nullopt)).Apply(candidate.choice.drops);
  }

  Planned Finish(Candidate& candidate) {
    std::string explanation =
        Message("# estimated time: ", absl::StrFormat("%.2f", candidate.choice.time / plain_time_),
                " times the plain graph's\n");
    Ir ir;
    {
      Schedule schedule = ScheduleOf(candidate);
      for (const std::string& note : schedule.notes)
        explanation += "# " + absl::Utf8SafeCEscape(note) + "\n";
      ir = std::move(schedule).ToIr();
    }
    Planned planned = finish_(std::move(ir));
    planned.explanation = std::move(explanation);
    candidate.bytes = std::max(candidate.bytes, planned.need_bytes);
    return planned;
  }

  const absl::FunctionRef<Planned(Ir)> finish_;
  const Schedule whole_;
  const Schedule prepared_;
  double plain_time_ = 0;
  std::array<Series, 2> series_ = {{{.slicing = {.may_coarsen = true}, .is_open = true}, {}}};
  std::vector<Candidate> candidates_;
  Slicing latest_slicing_;
  std::optional<Recomputer> latest_;  // It is often the one that is chosen.
};

std::string TotalsByRole(const Pool& pool, const Plan& plan) {
  std::array<size_t, kRoleCount> totals{};
  const auto total_of = [&](Role role) -> size_t& { return totals[static_cast<size_t>(role)]; };
  for (const Allocation& row : pool.Live()) total_of(row.role) += row.actual_bytes;
  for (const auto& [bytes, label, parts, shape] : plan.allocations) {
    total_of(label.role) += parts ? pool.SizeForArena(bytes) : pool.SizeFor(bytes);
    if (!parts) continue;
    for (const LedgerPart& part : *parts) {
      total_of(label.role) -= part.actual_bytes;
      total_of(part.label.role) += part.actual_bytes;
    }
  }
  std::vector<std::string> texts;
  for (int role = 0; role < kRoleCount; ++role) {
    if (totals[role] > 0)
      texts.push_back(Message(static_cast<Role>(role), " ", FormatBytes(totals[role])));
  }
  return absl::StrJoin(texts, ", ");
}

// A budget that is read off the message must be enough.
size_t RoundUpToThreeFigures(size_t bytes) {
  size_t unit = 1;
  while (bytes / unit >= 1024) unit *= 1024;
  const size_t steps = bytes / unit >= 100 || unit == 1 ? 1 : bytes / unit >= 10 ? 10 : 100;
  return (bytes * steps + unit - 1) / unit * unit / steps;
}

}  // namespace

Planned Fit(const Ir& traced, Planned plain, DeviceState& device, const Room& room,
            absl::FunctionRef<Planned(Ir)> finish) {
  const size_t plain_need = plain.need_bytes;
  const auto explained = [&](Planned planned) {
    planned.quicker_bytes = std::min(planned.quicker_bytes, plain_need);
    planned.explanation.insert(
        0, Message("# fitted to a budget of ", FormatBytes(room.budget), ": a peak of ",
                   FormatBytes(room.taken + planned.need_bytes), " in place of ",
                   FormatBytes(room.taken + plain_need), "\n"));
    return planned;
  };
  PlanSearch search(traced, device.target, finish);
  if (std::optional<Planned> quickest = search.Quickest(room))
    return explained(std::move(*quickest));

  Planned smallest = search.Smallest();
  if (plain.need_bytes <= smallest.need_bytes) smallest = std::move(plain);
  const size_t needed = room.taken + smallest.need_bytes;
  if (device.pool.AskForRoom(needed - std::min(needed, device.pool.stats().live_bytes))) {
    return explained(std::move(smallest));
  }
  throw OutOfMemory(
      Message("out of memory: no plan of the captured function fits the budget of ",
              FormatBytes(room.budget), " on ", device.name, ". The smallest budget that would is ",
              FormatBytes(RoundUpToThreeFigures(needed)), " (", needed,
              " bytes): ", TotalsByRole(device.pool, smallest.plan),
              ". That counts all that is live, such as an earlier result. ",
              traced.saved.empty()
                  ? "Raise the budget, or take a smaller batch or model"
                  : "What it saves for Backward stays whole; capture the whole step instead"),
      smallest.need_bytes);
}

}  // namespace tally::internal
