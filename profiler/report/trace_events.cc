#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <ostream>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "tally/profiler/report/formats.h"

namespace tally::internal {
namespace {

// It avoids absl::StrFormat, which appends in a destructor and so aborts if the heap runs out.
class EventWriter {
 public:
  EventWriter(const Recording& recording, std::ostream& out) : recording_(recording), out_(out) {
    for (const auto& [label, op, device] : recording.sites) {
      sites_.push_back(
          {.scopes = absl::StrSplit(std::string(label.scope.view()), ':', absl::SkipEmpty()),
           .name = JsonText(label.FullName()),
           .args = absl::StrCat(R"({"scope":)", JsonText(label.scope.view()), R"(,"operator":)",
                                JsonText(op), R"(,"source":)", JsonText(label.Source()), "}")});
    }
  }

  void Write() {
    out_ << R"({"traceEvents":[)";
    for (int device = 0; device < std::ssize(recording_.devices); ++device) {
      NameTrack("process_name", device, 0, recording_.devices[device]);
    }
    WriteTracks();
    WriteCounters();
    if (recording_.dropped > 0) {
      Begin("i", JsonText(DroppedNotice(recording_)), 0, 0, latest_);
      out_ << R"(,"s":"g"})";
    }
    out_ << "\n],\"displayTimeUnit\":\"ns\",\"droppedEvents\":" << recording_.dropped << "}\n";
  }

 private:
  struct SiteText {
    std::vector<std::string> scopes;
    std::string name;  // As JSON, like `args`.
    std::string args;
  };

  using Kernels = std::span<const uint32_t>;  // Places in the recording.

  static std::string Microseconds(int64_t nanoseconds) {
    return absl::StrCat(nanoseconds / 1000, ".", absl::Dec(nanoseconds % 1000, absl::kZeroPad3));
  }

  // Leaves the event open. Viewers keep the numbers 0 for themselves.
  void Begin(const char* phase, const std::string& name, int device, int track, int64_t time) {
    out_ << absl::StrCat(std::exchange(separator_, ",\n"), R"({"ph":")", phase, R"(","name":)",
                         name, R"(,"pid":)", device + 1, R"(,"tid":)", track + 1, R"(,"ts":)",
                         Microseconds(time));
    latest_ = std::max(latest_, time);
  }

  void NameTrack(const char* kind, int device, int track, const std::string& name) {
    Begin("M", JsonText(kind), device, track, 0);
    out_ << absl::StrCat(R"(,"args":{"name":)", JsonText(name), "}}");
  }

  void WriteTracks() {
    std::vector<uint32_t> order(recording_.kernels.size());
    std::iota(order.begin(), order.end(), 0);
    const auto track_of = [&](uint32_t place) { return recording_.kernels[place].track; };
    std::ranges::sort(order, {}, [&](uint32_t place) {
      return std::tuple(track_of(place), recording_.kernels[place].begin, place);
    });
    for (int track = 0; track < std::ssize(recording_.tracks); ++track) {
      const Kernels kernels = std::ranges::equal_range(order, track, {}, track_of);
      if (!kernels.empty()) WriteTrack(track, kernels);
    }
  }

  // Each scope before what it holds. Scopes are whole slices too: Perfetto puts a slice before a
  // begin event of the same time, and then loses the nesting.
  void WriteTrack(int track, Kernels kernels) {
    const int device = recording_.sites[recording_.kernels[kernels.front()].site].device;
    NameTrack("thread_name", device, track, recording_.tracks[track]);
    const auto begin_slice = [&](const std::string& name, int64_t begin, int64_t end) {
      Begin("X", name, device, track, begin);
      out_ << R"(,"dur":)" << Microseconds(end - begin);
    };
    std::span<const std::string> open;
    for (int64_t end = 0; !kernels.empty(); kernels = kernels.subspan(1)) {
      const Recording::Kernel& kernel = recording_.kernels[kernels.front()];
      const SiteText& site = sites_[kernel.site];
      // A thread that waits inside a kernel may run another, which then lies inside it.
      if (kernel.begin >= end) {
        size_t depth = std::ranges::mismatch(open, site.scopes).in1 - open.begin();
        for (open = site.scopes; depth < open.size(); ++depth) {
          begin_slice(JsonText(open[depth]), kernel.begin, EndOf(open.first(depth + 1), kernels));
          out_ << R"(,"cat":"scope"})";
        }
      }
      begin_slice(site.name, kernel.begin, kernel.end);
      out_ << R"(,"cat":"operator","args":)" << site.args << '}';
      end = std::max(end, kernel.end);
    }
  }

  // When the scope at `path` ends, which the first of `kernels` opens.
  int64_t EndOf(std::span<const std::string> path, Kernels kernels) const {
    int64_t end = 0;
    for (const uint32_t place : kernels) {
      const Recording::Kernel& kernel = recording_.kernels[place];
      const bool inside = std::ranges::mismatch(path, sites_[kernel.site].scopes).in1 == path.end();
      if (kernel.begin >= end && !inside) break;
      end = std::max(end, kernel.end);
    }
    return end;
  }

  // A counter for each series, because an event must repeat every value of its counter.
  void WriteCounters() {
    using enum Recording::MemoryEvent::Kind;
    constexpr size_t kReserved = kRoleCount;
    std::array<std::string, kRoleCount + 1> names;
    for (int role = 0; role < kRoleCount; ++role) {
      names[role] = JsonText("memory: " + std::string(ToString(static_cast<Role>(role))));
    }
    names[kReserved] = JsonText("memory: reserved");
    using Counters = std::array<size_t, kRoleCount + 1>;
    std::vector<Counters> bytes(recording_.devices.size());
    std::vector<Counters> written = bytes;
    for (const Recording::MemoryEvent& event : recording_.memory) {
      Counters& now = bytes[event.device];
      const auto book = [&](int64_t owner_number, size_t sign) {
        const Recording::Owner& owner = recording_.owners[owner_number];
        size_t& own = now[static_cast<size_t>(owner.label.role)];
        own += sign * owner.actual_bytes;
        if (!owner.parts) return;
        for (const LedgerPart& part : *owner.parts) {
          own -= sign * part.actual_bytes;
          now[static_cast<size_t>(part.label.role)] += sign * part.actual_bytes;
        }
      };
      if (event.kind == kReserve) now[kReserved] += event.subject;
      if (event.kind == kLease) book(event.subject, 1);
      if (event.kind == kRelease || event.kind == kHandOver) {
        book(recording_.memory[event.subject].subject, -size_t{1});
      }
      for (size_t series = 0; series < now.size() && event.kind != kHandOver; ++series) {
        const bool opens = series == kReserved && event.kind == kReserve && event.from_before;
        if (std::exchange(written[event.device][series], now[series]) == now[series] && !opens)
          continue;
        Begin("C", names[series], event.device, 0, event.time);
        out_ << absl::StrCat(R"(,"args":{"bytes":)", now[series], "}}");
      }
    }
  }

  const Recording& recording_;
  std::ostream& out_;
  std::vector<SiteText> sites_;
  const char* separator_ = "\n";
  int64_t latest_ = 0;
};

}  // namespace

std::string JsonText(std::string_view text) {
  const std::string quoted = nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                                       nlohmann::json::error_handler_t::replace);
  return absl::StrReplaceAll(quoted, {{"<", "\\u003c"}});
}

void WriteTraceEvents(const Recording& recording, std::ostream& out) {
  EventWriter(recording, out).Write();
}

}  // namespace tally::internal
