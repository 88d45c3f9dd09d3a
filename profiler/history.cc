#include "tally/profiler/history.h"

#include <algorithm>
#include <mutex>
#include <new>

#include "absl/hash/hash.h"
#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/profiler/process_memory.h"

namespace tally::internal {
namespace {

// A site or an owner takes as much memory as this many events, so fresh names cannot break the
// bound.
constexpr size_t kEventsPerSite = 12;

// Abseil hashes its own kind of view several times faster than the standard one.
size_t LabelHash(const Label& label, uint64_t rest) {
  const auto view = [](std::string_view text) {
    return absl::string_view(text.data(), text.size());
  };
  return absl::HashOf(view(label.scope.view()), view(label.name.view()), label.where.line(), rest);
}

bool IsSamePlace(const Label& a, const Label& b) {
  // A node's texts are nearly always the very same ones as last time.
  const auto same = [](std::string_view x, std::string_view y) {
    return x.size() == y.size() && (x.data() == y.data() || x == y);
  };
  return a.where.line() == b.where.line() && same(a.suffix, b.suffix) &&
         same(a.scope.view(), b.scope.view()) && same(a.name.view(), b.name.view());
}

bool IsSiteOf(const KernelSpan& span, int device, const Recording::Site& site) {
  return device == site.device && IsSamePlace(span.label, site.label) && span.op == site.op;
}

bool IsOwnerOf(const Label& label, const LedgerRow& row, const Recording::Owner& owner) {
  return row.requested_bytes == owner.requested_bytes && row.actual_bytes == owner.actual_bytes &&
         row.shape == owner.shape && row.parts == owner.parts && label.role == owner.label.role &&
         label.where.file() == owner.label.where.file() && IsSamePlace(label, owner.label);
}

// Another thread's kernel may have begun before Start.
int64_t Nanoseconds(Clock::duration since_start) {
  return std::max<int64_t>(std::chrono::nanoseconds(since_start).count(), 0);
}

}  // namespace

void History::Start(bool samples_resident) {
  const std::scoped_lock lock(mutex_);
  start_ = Clock::now();
  events_ = 0;
  recording_ = {};
  tracks_.clear();
  sites_.clear();
  owners_.clear();
  stages_.clear();
  next_sample_ = samples_resident ? 0 : INT64_MAX;
  running_ = true;
}

bool History::HasRoom(size_t events) {
  events_ += events;
  if (events_ > kMaxEvents) ++recording_.dropped;
  return events_ <= kMaxEvents;
}

int History::DeviceNumber(std::string_view device) {
  std::vector<std::string>& devices = recording_.devices;
  const auto number = std::ranges::find(devices, device) - devices.begin();
  if (number == std::ssize(devices)) devices.emplace_back(device);
  return static_cast<int>(number);
}

int History::TrackNumber(int device, std::thread::id thread) {
  const auto track = std::ranges::find(tracks_, std::pair(device, thread)) - tracks_.begin();
  if (track == std::ssize(tracks_)) {
    tracks_.emplace_back(device, thread);
    recording_.tracks.push_back(recording_.devices[device] + (thread == std::thread::id()
                                                                  ? " stream"
                                                                  : Message(" thread ", track)));
  }
  return static_cast<int>(track);
}

int History::SiteNumber(const KernelSpan& span, int device) {
  size_t hash = LabelHash(span.label, span.op.size());
  for (auto known = sites_.find(hash); known != sites_.end(); known = sites_.find(++hash)) {
    if (IsSiteOf(span, device, recording_.sites[known->second])) return known->second;
  }
  if (!HasRoom(kEventsPerSite)) return -1;
  recording_.sites.push_back({span.label, std::string(span.op), device});
  return sites_[hash] = static_cast<int>(recording_.sites.size()) - 1;
}

int History::OwnerNumber(const Label& label, const LedgerRow& row) {
  size_t hash = LabelHash(label, row.requested_bytes + row.shape.hash());
  for (auto known = owners_.find(hash); known != owners_.end(); known = owners_.find(++hash)) {
    if (IsOwnerOf(label, row, recording_.owners[known->second])) return known->second;
  }
  if (!HasRoom(kEventsPerSite)) return -1;
  recording_.owners.emplace_back() = {{label, row.requested_bytes, row.actual_bytes, row.shape},
                                      row.parts};
  return owners_[hash] = static_cast<int>(recording_.owners.size()) - 1;
}

// The samples grow further apart, so a history of a day has about ten thousand.
void History::SampleResident(int64_t time) {
  constexpr int64_t kLeastGap = 5'000'000;
  if (time < next_sample_) return;
  next_sample_ = time + std::max(kLeastGap, time / 1000);
  recording_.resident.emplace_back() = {time, ProcessMemory::Resident()};
}

// No event after a lost one is kept, since the series add up their changes.
void History::AddEvent(absl::FunctionRef<void()> add) noexcept {
  const std::scoped_lock lock(mutex_);
  try {
    if (HasRoom(1)) add();
  } catch (const std::bad_alloc&) {
    HasRoom(kMaxEvents);
  }
}

void History::Add(const KernelSpan& span) noexcept {
  AddEvent([&] {
    const int device = DeviceNumber(span.device);
    const int site = SiteNumber(span, device);
    if (site < 0) return;
    recording_.kernels.push_back({Nanoseconds(span.begin - start_), Nanoseconds(span.end - start_),
                                  site, TrackNumber(device, span.thread)});
    SampleResident(recording_.kernels.back().end);
  });
}

Recording::MemoryEvent& History::Append(std::string_view device, Kind kind, bool from_before) {
  Recording::MemoryEvent event{.device = static_cast<uint8_t>(DeviceNumber(device)),
                               .kind = kind,
                               .from_before = from_before};
  if (!from_before) {
    // A hand-over and its lease are one moment, and reading the clock is most of an event's cost.
    const auto& memory = recording_.memory;
    const bool goes_on = !memory.empty() && memory.back().kind == Kind::kHandOver;
    event.time = goes_on ? memory.back().time : Nanoseconds(Clock::now() - start_);
    // Arrays are freed under a Record after the update too, which begins no forward pass.
    const bool records = context.recording && (kind == Kind::kLease || kind == Kind::kReplay);
    event.phase = context.phase == Phase::kNone && records ? Phase::kForward : context.phase;
  }
  SampleResident(event.time);
  return recording_.memory.emplace_back(event);
}

void History::AppendLease(std::string_view device, LedgerRow& row, bool from_before) {
  const int owner = OwnerNumber(row.label, row);
  if (owner < 0) return;
  Append(device, Kind::kLease, from_before).subject = owner;
  row.history_event = static_cast<int>(recording_.memory.size()) - 1;
}

// A row's number is of an earlier history if another thread has called Start meanwhile.
bool History::IsLease(int event) const {
  return event >= 0 && event < std::ssize(recording_.memory) &&
         recording_.memory[event].kind == Kind::kLease;
}

void History::AddReserved(std::string_view device, int64_t change, bool from_before) noexcept {
  AddEvent([&] { Append(device, Kind::kReserve, from_before).subject = change; });
}

void History::AddLease(std::string_view device, LedgerRow& row, bool from_before) noexcept {
  row.history_event = -1;
  if (row.actual_bytes > 0) AddEvent([&] { AppendLease(device, row, from_before); });
}

void History::AddRelabel(std::string_view device, LedgerRow& row) noexcept {
  const int before = std::exchange(row.history_event, -1);
  AddEvent([&] {
    if (!IsLease(before) || !HasRoom(1)) return;
    Append(device, Kind::kHandOver).subject = before;
    AppendLease(device, row, /*from_before=*/false);
  });
}

void History::AddRelease(std::string_view device, const LedgerRow& row) noexcept {
  AddEvent([&] {
    if (IsLease(row.history_event)) Append(device, Kind::kRelease).subject = row.history_event;
  });
}

void History::AddMark(std::string_view device) noexcept {
  AddEvent([&] { Append(device, Kind::kMark); });
}

void History::NoteSaved(const LedgerRow& row, const Label& node) noexcept {
  if (row.label.role == Role::kParameter || row.label.role == Role::kState) return;
  const std::scoped_lock lock(mutex_);
  if (events_ > kMaxEvents || !IsLease(row.history_event)) return;
  try {
    int& saver = recording_.memory[row.history_event].detail;
    if (saver < 0) saver = OwnerNumber(node, {});
  } catch (const std::bad_alloc&) {
    HasRoom(kMaxEvents);
  }
}

void History::AddReplay(std::string_view device, uint64_t stage,
                        absl::FunctionRef<StageMemory()> describe,
                        absl::FunctionRef<const LedgerRow&(int buffer)> row_of) noexcept {
  AddEvent([&] {
    auto known = stages_.find(stage);
    if (known == stages_.end()) {
      StageMemory memory = describe();
      if (!HasRoom((memory.temporaries.size() + 1) * kEventsPerSite)) return;
      recording_.stages.push_back(std::move(memory));
      known = stages_.emplace(stage, recording_.stages.size() - 1).first;
    }
    const std::vector<StageMemory::SharedBuffer>& buffers =
        recording_.stages[known->second].buffers;
    if (!HasRoom(buffers.size() * sizeof(int) / sizeof(Recording::MemoryEvent))) return;
    const auto first_lease = std::ssize(recording_.shared_leases);
    for (const StageMemory::SharedBuffer& shared : buffers) {
      if (!IsLease(recording_.shared_leases.emplace_back(row_of(shared.buffer).history_event)))
        return;
    }
    Recording::MemoryEvent& event = Append(device, Kind::kReplay);
    event.subject = first_lease;
    event.detail = known->second;
  });
}

}  // namespace tally::internal
