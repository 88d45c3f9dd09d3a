// Gives the page in profiler/report/page/ its data.

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <ostream>
#include <tuple>
#include <utility>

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

void WriteList(const auto& items, std::ostream& out, const auto& write) {
  const char* separator = "";
  out << '[';
  for (const auto& item : items) {
    out << std::exchange(separator, ",\n");
    write(item);
  }
  out << ']';
}

// Rows that differ in nothing that the page shows are one, with a count.
void WriteRows(std::span<const Allocation> rows, std::ostream& out) {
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
  WriteList(sums, out, [&](const Sum& sum) {
    const Allocation& row = *sum.first;
    out << absl::StrCat("{\"scope\":", JsonText(row.scope), ",\"name\":", JsonText(row.name),
                        ",\"role\":", static_cast<int>(row.role),
                        ",\"source\":", JsonText(row.source), ",\"count\":", sum.count,
                        ",\"requested\":", sum.requested, ",\"actual\":", sum.actual, "}");
  });
}

void WriteDevice(const DeviceReport& device, const Recording& recording, std::ostream& out) {
  const MemoryStats& stats = device.stats;
  out << absl::StrCat("{\"name\":", JsonText(device.name), ",\"peak\":", stats.peak_bytes,
                      ",\"peakReserved\":", stats.peak_reserved_bytes,
                      ",\"allocations\":", stats.allocations,
                      ",\"systemAllocations\":", stats.system_allocations, ",\"rows\":");
  WriteRows(device.at_peak, out);
  out << ",\"timeline\":";
  WriteList(Timeline(recording, device.name), out, [&](const Moment& moment) {
    out << absl::StrCat("[", moment.time, ",", absl::StrJoin(moment.bytes, ","), "]");
  });
  out << '}';
}

std::string JsonProcess(const ProcessMemory& process) {
  return absl::StrCat("{\"plans\":", process.convolution_plans, ",\"graphs\":", process.graphs,
                      ",\"resident\":", process.resident,
                      ",\"peakResident\":", process.peak_resident, "}");
}

std::string JsonTime(const OperatorTime& time) {
  return absl::StrCat("{\"device\":", JsonText(time.device),
                      ",\"node\":", JsonText(JoinScope(time.scope, time.name)),
                      ",\"op\":", JsonText(time.op), ",\"count\":", time.count,
                      ",\"total\":", time.total, ",\"min\":", time.min, ",\"max\":", time.max,
                      ",\"mean\":", time.mean(), "}");
}

}  // namespace

void WriteHtml(std::span<const DeviceReport> devices, const ProcessMemory& process,
               const Recording& recording, std::ostream& out) {
  constexpr std::string_view kMarker = "{{data}}";
  const std::string_view page = kReportPage;
  const size_t marker = page.find(kMarker);
  std::vector<std::string_view> roles(kRoleCount);
  for (int role = 0; role < kRoleCount; ++role) roles[role] = ToString(static_cast<Role>(role));

  out << page.substr(0, marker) << "{\"roles\":";
  WriteList(roles, out, [&](std::string_view role) { out << JsonText(role); });
  out << ",\"notice\":" << JsonText(DroppedNotice(recording))
      << ",\"process\":" << JsonProcess(process) << ",\"devices\":";
  WriteList(devices, out, [&](const DeviceReport& device) { WriteDevice(device, recording, out); });
  out << ",\"times\":";
  WriteList(OperatorTimes(recording), out,
            [&](const OperatorTime& time) { out << JsonTime(time); });
  out << '}' << page.substr(marker + kMarker.size());
}

}  // namespace tally::internal
