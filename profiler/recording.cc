#include "tally/profiler/recording.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

#include "absl/strings/str_format.h"
#include "tally/base/message.h"
#include "tally/profiler/report/text.h"

namespace tally::internal {
namespace {

std::string FormatSeconds(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.2f s", seconds);
  if (seconds >= 1e-3) return absl::StrFormat("%.2f ms", seconds * 1e3);
  return absl::StrFormat("%.2f us", seconds * 1e6);
}

}  // namespace

std::vector<OperatorTime> OperatorTimes(const Recording& recording) {
  // Sites that differ only in their source line or role are one node.
  std::vector<OperatorTime> times;
  std::map<std::tuple<int, std::string_view, std::string, std::string_view>, size_t> nodes;
  std::vector<size_t> node_of_site;
  for (const auto& [label, op, device] : recording.sites) {
    const auto [node, added] =
        nodes.try_emplace({device, label.scope.view(), label.FullName(), op}, times.size());
    if (added) {
      times.push_back(
          {recording.devices[device], std::string(label.scope.view()), label.FullName(), op});
    }
    node_of_site.push_back(node->second);
  }
  for (const Recording::Kernel& kernel : recording.kernels) {
    const double seconds = static_cast<double>(kernel.end - kernel.begin) * 1e-9;
    OperatorTime& time = times[node_of_site[kernel.site]];
    time.min = time.count++ == 0 ? seconds : std::min(time.min, seconds);
    time.max = std::max(time.max, seconds);
    time.total += seconds;
  }
  // The heap may have run out between a site and its first kernel.
  std::erase_if(times, [](const OperatorTime& time) { return time.count == 0; });
  std::ranges::sort(times, std::greater(), &OperatorTime::total);
  return times;
}

std::string FormatTimes(const Recording& recording) {
  std::vector<TextRow> lines = {{"node", "count", "total", "min", "max", "mean"}};
  for (const OperatorTime& time : OperatorTimes(recording)) {
    lines.push_back(
        {Message(JoinScope(time.scope, time.name), time.op == time.name ? "" : " (" + time.op + ")",
                 time.device == "cpu" ? "" : " on " + time.device),
         Message(time.count), FormatSeconds(time.total), FormatSeconds(time.min),
         FormatSeconds(time.max), FormatSeconds(time.mean())});
  }
  return AlignColumns(lines) + (recording.dropped == 0 ? "" : DroppedNotice(recording) + "\n");
}

std::string DroppedNotice(const Recording& recording) {
  if (recording.dropped == 0) return {};
  return Message("The history was full, so the last ", recording.dropped, " events were dropped.");
}

}  // namespace tally::internal
