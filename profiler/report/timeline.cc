// Plays a history back. A captured stage is one event in it, and a moment for each call here.

#include "tally/profiler/report/timeline.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace tally::internal {
namespace {

using MemoryEvent = Recording::MemoryEvent;

// A buffer or a temporary, from one moment until just before another.
struct Stay {
  const LedgerPart* owner = nullptr;
  const Label* saved_for = nullptr;
  size_t begin = 0;
  size_t end = 0;
  std::optional<Phase> made_in;
  std::optional<Phase> freed_in;
};

// Of two moments that hold as much, the one whose arenas are fuller is the higher.
std::pair<size_t, size_t> HeightOf(const Profile::Moment& moment) {
  const size_t live = std::reduce(moment.bytes.begin(), moment.bytes.end());
  return {live, live - moment.vacant_bytes};
}

// Cuts the moments into runs, of which it keeps the lowest and the highest, so no peak is lost.
class Thinner {
 public:
  static constexpr size_t kMostRuns = 2000;
  static constexpr size_t kMostLifetimes = 30000;

  // An update may be a single moment, which a run would swallow. So each phase begins a run, unless
  // there are too many to tell apart.
  Thinner(size_t moments, size_t phases)
      : run_length_(moments / (2 * kMostRuns) * 2 + 1), spare_runs_(phases < 400 ? 1000 : 0) {}

  size_t moments() const { return moments_; }

  void Add(const Profile::Moment& moment) {
    const bool new_phase = std::exchange(phase_, moment.phase) != moment.phase;
    if (moments_ - run_begin_ == run_length_ || (new_phase && spare_runs_-- > 0)) EndRun();
    const auto height = HeightOf(moment);
    const bool first = moments_ == run_begin_;
    if (first || height < low_.height) low_ = {moment, moments_, height};
    if (first || height > high_.height) high_ = {moment, moments_, height};
    ++moments_;
  }

  void Add(const Stay& stay) { ended_.push_back(stay); }

  void Finish(Profile::Device& device) {
    EndRun();
    Prune();
    std::ranges::sort(stays_, {}, [](const Stay& stay) { return std::pair(stay.begin, stay.end); });
    device.timeline = std::move(timeline_);
    std::map<std::pair<const LedgerPart*, const Label*>, size_t> places;
    for (const Stay& stay : stays_) {
      const auto [place, added] = places.try_emplace({stay.owner, stay.saved_for}, places.size());
      if (added) {
        Profile::Row& row = device.owners.emplace_back(RowOf(*stay.owner));
        if (const Label* node = stay.saved_for) {
          row.saved_for = JoinScope(node->scope.view(), node->name.view());
        }
      }
      device.lifetimes.emplace_back() = {place->second, stay.begin, stay.end, stay.made_in,
                                         stay.freed_in};
    }
  }

 private:
  struct Candidate {
    Profile::Moment moment;
    size_t number = 0;
    std::pair<size_t, size_t> height;
  };

  void Keep(const Candidate& candidate) {
    if (!kept_.empty() && kept_.back() == candidate.number) return;
    if (!kept_.empty() && candidate.height > HeightOf(timeline_[peak_])) peak_ = kept_.size();
    kept_.push_back(candidate.number);
    timeline_.push_back(candidate.moment);
  }

  void EndRun() {
    if (std::exchange(run_begin_, moments_) != moments_) {
      Keep(low_.number < high_.number ? low_ : high_);
      Keep(low_.number < high_.number ? high_ : low_);
    }
    const auto place_of = [&](size_t number) {
      return static_cast<size_t>(std::ranges::lower_bound(kept_, number) - kept_.begin());
    };
    for (Stay& stay : ended_) {
      stay.begin = place_of(stay.begin);
      stay.end = place_of(stay.end);
      if (stay.begin < stay.end) stays_.push_back(stay);
    }
    ended_.clear();
    if (stays_.size() > 2 * kMostLifetimes) Prune();
  }

  // Keeps those of the peak, and then those that cover most of the chart.
  void Prune() {
    if (stays_.size() <= kMostLifetimes) return;
    const auto worth = [&](const Stay& stay) {
      return std::pair(stay.begin <= peak_ && peak_ < stay.end,
                       static_cast<double>(stay.owner->actual_bytes) *
                           static_cast<double>(stay.end - stay.begin));
    };
    std::ranges::nth_element(stays_, stays_.begin() + kMostLifetimes, std::greater(), worth);
    stays_.resize(kMostLifetimes);
  }

  const size_t run_length_;
  int64_t spare_runs_;
  size_t moments_ = 0;
  size_t run_begin_ = 0;
  Phase phase_ = Phase::kNone;
  Candidate low_;
  Candidate high_;
  std::vector<Profile::Moment> timeline_;
  std::vector<size_t> kept_;  // The number of each among all moments.
  size_t peak_ = 0;
  std::vector<Stay> ended_;  // In this run. They count all moments, and `stays_` only the kept.
  std::vector<Stay> stays_;
};

class Playback {
 public:
  Playback(const Recording& recording, Thinner& out) : recording_(recording), out_(out) {}

  void Play(size_t number, const MemoryEvent& event) {
    using enum MemoryEvent::Kind;
    if (std::exchange(before_start_, event.from_before) && !event.from_before) Emit();
    now_.time = event.time;
    // Operators pause the recording for some of their work, which is still the forward pass.
    if (event.phase != Phase::kNone || now_.phase != Phase::kForward) now_.phase = event.phase;
    switch (event.kind) {
      case kReserve:
        now_.reserved_bytes += event.subject;
        if (event.subject >= 0) return;  // A lease follows.
        break;
      case kLease:
        Occupy(number);
        break;
      case kHandOver:
        return Vacate(event.subject);
      case kRelease:
        Vacate(event.subject);
        break;
      case kReplay:
        return Replay(event);
      case kMark:
        break;
    }
    if (!event.from_before) Emit();
  }

  void Finish() {
    if (before_start_) Emit();
    for (auto& [number, stay] : leases_) {
      stay.end = out_.moments();
      out_.Add(stay);
    }
  }

 private:
  const Recording::Owner& OwnerOf(size_t lease) const {
    return recording_.owners[recording_.memory[lease].subject];
  }

  // Temporaries are rounded up, and so may seem to need a little more than a lender has.
  void Emit() {
    Profile::Moment moment = now_;
    moment.vacant_bytes = std::max<int64_t>(vacant_, 0);
    moment.bytes[static_cast<size_t>(Role::kWorkspace)] += moment.vacant_bytes;
    out_.Add(moment);
  }

  Stay Begin(const LedgerPart& owner, const Label* saved_for) {
    now_.bytes[static_cast<size_t>(owner.label.role)] += owner.actual_bytes;
    return {.owner = &owner,
            .saved_for = saved_for,
            .begin = out_.moments(),
            .made_in = before_start_ ? std::nullopt : std::optional(now_.phase)};
  }

  void End(Stay stay) {
    now_.bytes[static_cast<size_t>(stay.owner->label.role)] -= stay.owner->actual_bytes;
    stay.end = out_.moments();
    stay.freed_in = now_.phase;
    out_.Add(stay);
  }

  // An arena has no stay of its own: it is vacant room, but for its temporaries.
  void Occupy(size_t lease) {
    const Recording::Owner& owner = OwnerOf(lease);
    const int saver = recording_.memory[lease].detail;
    if (owner.parts) {
      vacant_ += static_cast<int64_t>(owner.actual_bytes);
    } else {
      leases_[lease] = Begin(owner, saver < 0 ? nullptr : &recording_.owners[saver].label);
    }
  }

  void Vacate(size_t lease) {
    if (const auto entry = leases_.extract(lease)) {
      End(entry.mapped());
    } else if (OwnerOf(lease).parts) {
      vacant_ -= static_cast<int64_t>(OwnerOf(lease).actual_bytes);
    }
  }

  void Replay(const MemoryEvent& event) {
    const StageMemory& memory = recording_.stages[event.detail];
    const Phase of_caller = now_.phase;
    const auto lend = [&](int call) {
      for (auto lease = recording_.shared_leases.begin() + event.subject;
           const StageMemory::SharedBuffer& shared : memory.buffers) {
        const int number = *lease++;
        if (shared.lent_from >= shared.lent_until) continue;
        const auto bytes = static_cast<int64_t>(OwnerOf(number).actual_bytes);
        if (call == shared.lent_from) {
          Vacate(number);
          vacant_ += bytes;
        } else if (call == shared.lent_until) {
          Occupy(number);
          vacant_ -= bytes;
        }
      }
    };
    std::multimap<int, Stay> by_end;
    auto next = memory.temporaries.begin();
    for (int call = 0; const Phase phase : memory.phases) {
      now_.phase = phase == Phase::kNone || of_caller > Phase::kForward ? of_caller : phase;
      lend(call);
      for (; next != memory.temporaries.end() && next->begin == call; ++next) {
        by_end.emplace(next->end, Begin(next->part, next->saved_for ? &*next->saved_for : nullptr));
        vacant_ -= static_cast<int64_t>(next->part.actual_bytes);
      }
      Emit();
      for (++call; !by_end.empty() && by_end.begin()->first <= call; by_end.erase(by_end.begin())) {
        vacant_ += static_cast<int64_t>(by_end.begin()->second.owner->actual_bytes);
        End(by_end.begin()->second);
      }
    }
    lend(static_cast<int>(memory.phases.size()));
  }

  const Recording& recording_;
  Thinner& out_;
  Profile::Moment now_;  // Without the vacant room.
  int64_t vacant_ = 0;
  bool before_start_ = false;
  std::unordered_map<size_t, Stay> leases_;  // By the number of the event that began each.
};

// Kernels touch memory well after it is booked, so a moment gets the most until the next one.
void AddResident(const Recording& recording, std::vector<Profile::Moment>& timeline) {
  auto sample = recording.resident.begin();
  size_t latest = 0;
  for (size_t i = 0; i < timeline.size(); ++i) {
    const int64_t until = i + 1 < timeline.size() ? timeline[i + 1].time : INT64_MAX;
    timeline[i].resident_bytes = latest;
    for (; sample != recording.resident.end() && sample->time <= until; ++sample) {
      latest = sample->bytes;
      timeline[i].resident_bytes = std::max(timeline[i].resident_bytes, latest);
    }
  }
}

}  // namespace

void AddTimeline(const Recording& recording, Profile::Device& device) {
  const auto number = std::ranges::find(recording.devices, device.name) - recording.devices.begin();
  size_t moments = 0;  // At most.
  size_t phases = 0;
  Phase latest = Phase::kNone;
  const auto count = [&](Phase phase) {
    ++moments;
    if (phase != Phase::kNone && std::exchange(latest, phase) != phase) ++phases;
  };
  for (const MemoryEvent& event : recording.memory) {
    if (event.device != number || event.from_before) continue;
    count(event.phase);
    if (event.kind == MemoryEvent::Kind::kReplay) {
      std::ranges::for_each(recording.stages[event.detail].phases, count);
    }
  }
  Thinner thinner(moments, phases);
  Playback playback(recording, thinner);
  for (size_t i = 0; const MemoryEvent& event : recording.memory) {
    if (event.device == number) playback.Play(i, event);
    ++i;
  }
  playback.Finish();
  thinner.Finish(device);
  if (device.name == "cpu") AddResident(recording, device.timeline);
}

}  // namespace tally::internal
