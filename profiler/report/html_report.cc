// Gives the page in profiler/report/page/ its data.

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "report_page.h"
#include "tally/profiler/report/formats.h"

namespace tally::internal {
namespace {

struct Moment {
  int64_t live() const { return std::reduce(bytes.begin(), bytes.begin() + kRoleCount); }

  int64_t time = 0;
  std::array<int64_t, Recording::kSeriesCount> bytes{};
};

// A long history is cut into runs of changes, of which the lowest and the highest moment are kept.
// So the page stays small, and no peak is lost.
std::vector<Moment> Timeline(const Recording& recording, const std::string& device) {
  constexpr size_t kMostRuns = 4000;
  const auto number = std::ranges::find(recording.devices, device) - recording.devices.begin();
  const size_t run_length = recording.memory.size() / kMostRuns + 1;
  std::vector<Moment> moments;
  std::vector<Moment> run;
  const auto end_run = [&] {
    if (run.empty()) return;
    const auto [low, high] = std::ranges::minmax_element(run, {}, &Moment::live);
    moments.push_back(*std::min(low, high));
    if (low != high) moments.push_back(*std::max(low, high));
    run.clear();
  };
  Moment now;
  for (size_t i = 0; i < recording.memory.size(); ++i) {
    const Recording::MemoryChange& change = recording.memory[i];
    if (change.device != number) continue;
    now.time = change.time;
    now.bytes[change.series] += change.change;
    // What was live at Start arrives piece by piece, all at time 0.
    const bool last = i + 1 == recording.memory.size();
    if (now.time == 0 && !last && recording.memory[i + 1].time == 0 &&
        recording.memory[i + 1].device == number) {
      continue;
    }
    run.push_back(now);
    if (run.size() == run_length) end_run();
  }
  end_run();
  return moments;
}

template <typename Items, typename Format>
std::string JsonList(const Items& items, Format format) {
  const auto append = [&](std::string* out, const auto& item) { *out += format(item); };
  return absl::StrCat("[", absl::StrJoin(items, ",\n", append), "]");
}

// Rows that differ in nothing that the page shows are one, with a count.
std::string JsonRows(std::span<const Allocation> rows) {
  struct Sum {
    const Allocation* first;
    size_t count = 0;
    size_t requested = 0;
    size_t actual = 0;
  };
  using Text = std::string_view;
  std::map<std::tuple<Text, Text, Role, Text>, size_t> places;
  std::vector<Sum> sums;
  for (const Allocation& row : rows) {
    const auto [place, added] =
        places.try_emplace({row.scope, row.name, row.role, row.source}, sums.size());
    Sum& sum = added ? sums.emplace_back(Sum{&row}) : sums[place->second];
    ++sum.count;
    sum.requested += row.requested_bytes;
    sum.actual += row.actual_bytes;
  }
  return JsonList(sums, [](const Sum& sum) {
    const Allocation& row = *sum.first;
    return absl::StrCat("{\"scope\":", JsonText(row.scope), ",\"name\":", JsonText(row.name),
                        ",\"role\":", static_cast<int>(row.role),
                        ",\"source\":", JsonText(row.source), ",\"count\":", sum.count,
                        ",\"requested\":", sum.requested, ",\"actual\":", sum.actual, "}");
  });
}

std::string JsonDevice(const DeviceReport& device, const Recording& recording) {
  const MemoryStats& stats = device.stats;
  const std::string timeline = JsonList(Timeline(recording, device.name), [](const Moment& moment) {
    return absl::StrCat("[", moment.time, ",", absl::StrJoin(moment.bytes, ","), "]");
  });
  return absl::StrCat("{\"name\":", JsonText(device.name), ",\"peak\":", stats.peak_bytes,
                      ",\"peakReserved\":", stats.peak_reserved_bytes,
                      ",\"allocations\":", stats.allocations,
                      ",\"systemAllocations\":", stats.system_allocations,
                      ",\"rows\":", JsonRows(device.at_peak), ",\"timeline\":", timeline, "}");
}

std::string JsonTime(const OperatorTime& time) {
  return absl::StrCat("{\"device\":", JsonText(time.device),
                      ",\"node\":", JsonText(JoinScope(time.scope, time.name)),
                      ",\"op\":", JsonText(time.op), ",\"count\":", time.count,
                      ",\"total\":", time.total, ",\"min\":", time.min, ",\"max\":", time.max,
                      ",\"mean\":", time.mean(), "}");
}

}  // namespace

std::string FormatHtml(std::span<const DeviceReport> devices, const Recording& recording) {
  std::vector<std::string_view> roles(kRoleCount);
  for (int role = 0; role < kRoleCount; ++role) roles[role] = ToString(static_cast<Role>(role));
  const std::string data = absl::StrCat(
      "{\"roles\":", JsonList(roles, JsonText), ",\"notice\":", JsonText(DroppedNotice(recording)),
      ",\"devices\":",
      JsonList(devices, [&](const DeviceReport& device) { return JsonDevice(device, recording); }),
      ",\"times\":", JsonList(OperatorTimes(recording), JsonTime), "}");
  constexpr std::string_view kMarker = "{{data}}";
  std::string page(kReportPage);
  return page.replace(page.find(kMarker), kMarker.size(), data);
}

}  // namespace tally::internal
