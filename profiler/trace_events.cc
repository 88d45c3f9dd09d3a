#include "tally/profiler/trace_events.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tally/profiler/json_text.h"

namespace tally::internal {
namespace {

class EventWriter {
 public:
  explicit EventWriter(const Recording& recording) : recording_(recording) {
    for (const auto& [label, op, device] : recording.sites) {
      sites_.push_back(
          {.scopes = absl::StrSplit(std::string(label.scope.view()), ':', absl::SkipEmpty()),
           .name = JsonText(label.FullName()),
           .args = absl::StrFormat(R"({"scope":%s,"operator":%s,"source":%s})",
                                   JsonText(label.scope.view()), JsonText(op),
                                   JsonText(label.Source()))});
    }
  }

  std::string Write() && {
    for (int device = 0; device < std::ssize(recording_.devices); ++device) {
      NameTrack("process_name", device, 0, recording_.devices[device]);
    }
    std::vector<std::vector<Recording::Kernel>> tracks(recording_.tracks.size());
    for (const Recording::Kernel& kernel : recording_.kernels)
      tracks[kernel.track].push_back(kernel);
    for (std::vector<Recording::Kernel>& kernels : tracks) WriteTrack(kernels);
    WriteCounters();
    if (recording_.dropped > 0) {
      Begin("i", JsonText(DroppedNotice(recording_)), 0, 0, latest_);
      json_ += R"(,"s":"g"})";
    }
    absl::StrAppendFormat(&json_, "\n],\"displayTimeUnit\":\"ns\",\"droppedEvents\":%d}\n",
                          recording_.dropped);
    return std::move(json_);
  }

 private:
  struct SiteText {
    std::vector<std::string> scopes;
    std::string name;  // As JSON, like `args`.
    std::string args;
  };

  static std::string Microseconds(int64_t nanoseconds) {
    return absl::StrCat(nanoseconds / 1000, ".", absl::Dec(nanoseconds % 1000, absl::kZeroPad3));
  }

  // Leaves the event open. Viewers keep the numbers 0 for themselves.
  void Begin(const char* phase, const std::string& name, int device, int track, int64_t time) {
    absl::StrAppend(&json_, json_.back() == '[' ? "\n" : ",\n", R"({"ph":")", phase, R"(","name":)",
                    name, R"(,"pid":)", device + 1, R"(,"tid":)", track + 1, R"(,"ts":)",
                    Microseconds(time));
    latest_ = std::max(latest_, time);
  }

  void NameTrack(const char* kind, int device, int track, const std::string& name) {
    Begin("M", JsonText(kind), device, track, 0);
    absl::StrAppend(&json_, R"(,"args":{"name":)", JsonText(name), "}}");
  }

  void WriteTrack(std::vector<Recording::Kernel>& kernels) {
    std::ranges::sort(kernels, {}, &Recording::Kernel::begin);
    const int track = kernels.front().track;
    const int device = recording_.sites[kernels.front().site].device;
    NameTrack("thread_name", device, track, recording_.tracks[track]);
    std::span<const std::string> open;
    int64_t end = 0;
    const auto move_to = [&](std::span<const std::string> scopes, int64_t begin) {
      const size_t shared = std::ranges::mismatch(open, scopes).in1 - open.begin();
      for (size_t depth = open.size(); depth > shared; --depth) {
        Begin("E", JsonText(open[depth - 1]), device, track, end);
        json_ += R"(,"cat":"scope"})";
      }
      for (const std::string& scope : scopes.subspan(shared)) {
        Begin("B", JsonText(scope), device, track, begin);
        json_ += R"(,"cat":"scope"})";
      }
      open = scopes;
    };
    for (const Recording::Kernel& kernel : kernels) {
      const SiteText& site = sites_[kernel.site];
      // A thread that waits inside a kernel may run another, which then lies inside it.
      if (kernel.begin >= end) move_to(site.scopes, kernel.begin);
      Begin("X", site.name, device, track, kernel.begin);
      absl::StrAppend(&json_, R"(,"dur":)", Microseconds(kernel.end - kernel.begin),
                      R"(,"cat":"operator","args":)", site.args, "}");
      end = std::max(end, kernel.end);
    }
    move_to({}, end);
  }

  // A counter for each series, because an event must repeat every value of its counter.
  void WriteCounters() {
    std::array<std::string, Recording::kSeriesCount> names;
    for (int role = 0; role < kRoleCount; ++role) {
      names[role] = JsonText("memory: " + std::string(ToString(static_cast<Role>(role))));
    }
    names[Recording::kReserved] = JsonText("memory: reserved");
    std::vector<std::array<int64_t, Recording::kSeriesCount>> bytes(recording_.devices.size());
    for (const auto& [time, change, device, series] : recording_.memory) {
      Begin("C", names[series], device, 0, time);
      absl::StrAppend(&json_, R"(,"args":{"bytes":)", bytes[device][series] += change, "}}");
    }
  }

  const Recording& recording_;
  std::vector<SiteText> sites_;
  std::string json_ = R"({"traceEvents":[)";
  int64_t latest_ = 0;
};

}  // namespace

std::string FormatTraceEvents(const Recording& recording) { return EventWriter(recording).Write(); }

}  // namespace tally::internal
