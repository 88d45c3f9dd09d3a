#include "command/diff.h"

#include <algorithm>
#include <array>
#include <map>
#include <ostream>
#include <set>
#include <span>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "command/json.h"
#include "tally/base/message.h"
#include "tally/profiler/report/formats.h"

namespace tally::command {
namespace {

using internal::FormatBytes;
using internal::Message;

constexpr size_t kBlocksListed = 10;

size_t SizeOfChange(const Change& change) {
  return std::max(change.old_bytes, change.new_bytes) -
         std::min(change.old_bytes, change.new_bytes);
}

// The outermost scope of all parameters, or empty if they have several.
std::string NetOf(const internal::Profile& profile) {
  std::set<std::string> nets;
  for (const internal::Profile::Row& row : profile.Fullest().at_peak) {
    if (row.role == Role::kParameter) nets.insert(row.scope.substr(0, row.scope.find(':')));
  }
  return nets.size() == 1 ? *nets.begin() : "";
}

internal::TextRow HeadingOf(const std::string& title) {
  return {title, "old", "new", "change", "share"};
}

internal::TextRow CellsOf(const std::string& name, const Change& change) {
  const auto cell = [](size_t bytes) { return bytes == 0 ? "-" : FormatBytes(bytes); };
  const char* sign = change.new_bytes > change.old_bytes ? "+" : "-";
  const size_t size = SizeOfChange(change);
  const std::string share = size == 0 || change.old_bytes == 0
                                ? "-"
                                : absl::StrFormat("%s%.2f%%", sign,
                                                  100 * static_cast<double>(size) /
                                                      static_cast<double>(change.old_bytes));
  return {name, cell(change.old_bytes), cell(change.new_bytes),
          size == 0 ? "-" : sign + FormatBytes(size), share};
}

Json JsonOfChange(const Change& change) {
  return {{"name", change.name},
          {"old_bytes", change.old_bytes},
          {"new_bytes", change.new_bytes},
          {"change_bytes", static_cast<int64_t>(change.new_bytes - change.old_bytes)}};
}

Json JsonOfChanges(const std::vector<Change>& changes) {
  Json list = Json::array();
  for (const Change& change : changes) list.push_back(JsonOfChange(change));
  return list;
}

}  // namespace

std::vector<DeviceDiff> Diff(const internal::Profile& before, const internal::Profile& after,
                             const Tolerance& tolerance) {
  struct Totals {
    Change peak;
    std::map<Role, Change> roles;
    std::map<std::string, Change> blocks;
  };
  std::map<std::string, Totals> totals;
  const std::string new_net = NetOf(after);
  const auto add = [&](const internal::Profile& profile, size_t Change::* bytes) {
    // An exported model is named after its file, so the old net takes the name of the new.
    const std::string net = NetOf(profile);
    const auto block_of = [&](const internal::Profile::Row& row) {
      if (row.scope.empty()) return "(" + row.name + ")";
      const bool is_in_net = !new_net.empty() && row.scope.substr(0, row.scope.find(':')) == net;
      return is_in_net ? new_net + row.scope.substr(net.size()) : row.scope;
    };
    for (const internal::Profile::Device& device : profile.devices) {
      Totals& sums = totals[device.name];
      sums.peak.*bytes += device.stats.peak_bytes;
      for (const internal::Profile::Row& row : device.at_peak) {
        sums.roles[row.role].*bytes += row.actual_bytes;
        sums.blocks[block_of(row)].*bytes += row.actual_bytes;
      }
    }
  };
  add(before, &Change::old_bytes);
  add(after, &Change::new_bytes);

  std::vector<DeviceDiff> devices;
  for (const auto& [name, sums] : totals) {
    DeviceDiff& device = devices.emplace_back();
    device.peak = {name, sums.peak.old_bytes, sums.peak.new_bytes};
    device.tolerance_bytes = tolerance.BytesFor(sums.peak.old_bytes);
    for (const auto& [role, change] : sums.roles)
      device.roles.emplace_back(Message(role), change.old_bytes, change.new_bytes);
    for (const auto& [block, change] : sums.blocks) {
      if (SizeOfChange(change) > 0)
        device.blocks.emplace_back(block, change.old_bytes, change.new_bytes);
    }
    std::ranges::sort(device.blocks, [](const Change& a, const Change& b) {
      return SizeOfChange(a) != SizeOfChange(b) ? SizeOfChange(a) > SizeOfChange(b)
                                                : a.name < b.name;
    });
  }
  return devices;
}

bool AllPass(const std::vector<DeviceDiff>& devices) {
  return std::ranges::all_of(devices, &DeviceDiff::passes);
}

void PrintDiff(const std::vector<DeviceDiff>& devices, std::ostream& out) {
  for (const DeviceDiff& device : devices) {
    if (device.roles.empty() && devices.size() > 1) continue;
    std::vector<internal::TextRow> rows = {HeadingOf(device.peak.name),
                                           CellsOf("peak", device.peak)};
    for (const Change& role : device.roles) rows.push_back(CellsOf("  " + role.name, role));
    const size_t listed = std::min(device.blocks.size(), kBlocksListed);
    if (listed > 0) rows.push_back(HeadingOf("largest changes by block"));
    for (const Change& block : std::span(device.blocks).first(listed))
      rows.push_back(CellsOf("  " + block.name, block));
    if (listed < device.blocks.size()) {
      Change others;
      for (const Change& block : std::span(device.blocks).subspan(listed)) {
        others.old_bytes += block.old_bytes;
        others.new_bytes += block.new_bytes;
      }
      rows.push_back(CellsOf(Message("  ", device.blocks.size() - listed, " more"), others));
    }
    out << internal::AlignColumns(rows) << '\n';
  }
  for (const DeviceDiff& device : devices) {
    if (device.passes()) continue;
    out << "Failed: the peak on " << absl::Utf8SafeCEscape(device.peak.name) << " grew by "
        << SizeOfChange(device.peak) << " bytes, and the tolerance is " << device.tolerance_bytes
        << ".\nIf that is intended, keep the new profile as the old one, or raise --tolerance.\n";
  }
  if (AllPass(devices)) out << "Passed: no peak grew past the tolerance.\n";
}

void PrintDiffAsJson(const std::vector<DeviceDiff>& devices, std::ostream& out) {
  Json list = Json::array();
  for (const DeviceDiff& device : devices) {
    Json json = JsonOfChange(device.peak);
    json["tolerance_bytes"] = device.tolerance_bytes;
    json["passed"] = device.passes();
    json["roles"] = JsonOfChanges(device.roles);
    json["blocks"] = JsonOfChanges(device.blocks);
    list.push_back(std::move(json));
  }
  PrintJson({{"passed", AllPass(devices)}, {"devices", list}}, out);
}

}  // namespace tally::command
