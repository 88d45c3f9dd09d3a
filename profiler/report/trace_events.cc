#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "tally/profiler/report/formats.h"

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

  struct Slice {
    std::string name;
    absl::string_view args;  // Empty for a scope.
    int64_t begin;
    int64_t end;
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
    for (const Slice& slice : Nest(kernels)) {
      Begin("X", slice.name, device, track, slice.begin);
      absl::StrAppend(&json_, R"(,"dur":)", Microseconds(slice.end - slice.begin),
                      slice.args.empty() ? R"(,"cat":"scope")" : R"(,"cat":"operator","args":)",
                      slice.args, "}");
    }
  }

  // Each scope before what it holds. Scopes are whole slices too: Perfetto puts a slice before a
  // begin event of the same time, and then loses the nesting.
  std::vector<Slice> Nest(std::span<const Recording::Kernel> kernels) const {
    std::vector<Slice> slices;
    std::span<const std::string> scopes;
    std::vector<size_t> open;  // Their slices.
    int64_t end = 0;
    for (const Recording::Kernel& kernel : kernels) {
      const SiteText& site = sites_[kernel.site];
      // A thread that waits inside a kernel may run another, which then lies inside it.
      if (kernel.begin >= end) {
        open.resize(std::ranges::mismatch(scopes, site.scopes).in1 - scopes.begin());
        scopes = site.scopes;
        for (const std::string& scope : scopes.subspan(open.size())) {
          open.push_back(slices.size());
          slices.push_back({JsonText(scope), "", kernel.begin, kernel.end});
        }
      }
      slices.push_back({site.name, site.args, kernel.begin, kernel.end});
      end = std::max(end, kernel.end);
      for (const size_t scope : open) slices[scope].end = end;
    }
    return slices;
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

std::string JsonText(std::string_view text) {
  const std::string quoted = nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                                       nlohmann::json::error_handler_t::replace);
  return absl::StrReplaceAll(quoted, {{"<", "\\u003c"}});
}

std::string FormatTraceEvents(const Recording& recording) { return EventWriter(recording).Write(); }

}  // namespace tally::internal
