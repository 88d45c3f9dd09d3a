#include "tally/profiler/history.h"

#include <algorithm>
#include <mutex>
#include <new>

#include "absl/hash/hash.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

// A site takes as much memory as this many events, so fresh names cannot break the bound.
constexpr size_t kEventsPerSite = 12;

// Abseil hashes its own kind of view several times faster than the standard one.
size_t SiteHash(const KernelSpan& span) {
  const auto view = [](std::string_view text) {
    return absl::string_view(text.data(), text.size());
  };
  const Label& label = span.label;
  return absl::HashOf(view(label.scope.view()), view(label.name.view()), label.where.line(),
                      span.op.size());
}

bool IsSiteOf(const KernelSpan& span, int device, const Recording::Site& site) {
  // A node's texts are nearly always the very same ones as last time.
  const auto same = [](std::string_view a, std::string_view b) {
    return a.size() == b.size() && (a.data() == b.data() || a == b);
  };
  const Label& label = span.label;
  return device == site.device && label.where.line() == site.label.where.line() &&
         same(label.suffix, site.label.suffix) &&
         same(label.scope.view(), site.label.scope.view()) &&
         same(label.name.view(), site.label.name.view()) && span.op == site.op;
}

// Another thread's kernel may have begun before Start.
int64_t Nanoseconds(Clock::duration since_start) {
  return std::max<int64_t>(std::chrono::nanoseconds(since_start).count(), 0);
}

}  // namespace

void History::Start() {
  const std::scoped_lock lock(mutex_);
  start_ = Clock::now();
  events_ = 0;
  recording_ = {};
  tracks_.clear();
  sites_.clear();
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
  size_t hash = SiteHash(span);
  for (auto known = sites_.find(hash); known != sites_.end(); known = sites_.find(++hash)) {
    if (IsSiteOf(span, device, recording_.sites[known->second])) return known->second;
  }
  if (!HasRoom(kEventsPerSite)) return -1;
  recording_.sites.push_back({span.label, std::string(span.op), device});
  return sites_[hash] = static_cast<int>(recording_.sites.size()) - 1;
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
  });
}

void History::AddMemory(std::string_view device, int series, int64_t change,
                        bool from_before) noexcept {
  AddEvent([&] {
    recording_.memory.push_back({from_before ? 0 : Nanoseconds(Clock::now() - start_), change,
                                 DeviceNumber(device), series});
  });
}

}  // namespace tally::internal
