// The tables of memory and of times.

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tally/base/message.h"
#include "tally/profiler/report/formats.h"

namespace tally::internal {
namespace {

// A control character in a name would break the table, or command the terminal.
std::string Printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

size_t CodePoints(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

// The two longest roles are shortened, so that a training step fits 100 columns.
constexpr std::array<const char*, kRoleCount> kHeadings = {
    "data", "parameter", "gradient", "state", "activation", "act. grad", "optimizer", "workspace"};

struct Branch {
  std::string name;
  std::array<size_t, kRoleCount> bytes{};
  std::vector<Branch> children;  // In the order of their first allocation.
  std::map<std::string, size_t> child_index;

  Branch& Child(const std::string& child) {
    const auto [entry, added] = child_index.try_emplace(child, children.size());
    if (added) children.push_back({.name = child});
    return children[entry->second];
  }
};

Branch BuildTree(std::span<const Allocation> rows) {
  Branch root{.name = "total"};
  for (const Allocation& row : rows) {
    std::vector<std::string> path = absl::StrSplit(row.scope, ':');
    if (row.scope.empty()) path = {"(" + row.name + ")"};
    const auto role = static_cast<size_t>(row.role);
    Branch* branch = &root;
    branch->bytes[role] += row.actual_bytes;
    for (const std::string& part : path) {
      branch = &branch->Child(part);
      branch->bytes[role] += row.actual_bytes;
    }
  }
  return root;
}

TextRow Cells(const Branch& branch, size_t depth, std::span<const size_t> roles) {
  TextRow line = {std::string(2 * depth, ' ') + branch.name};
  for (const size_t role : roles) {
    line.push_back(branch.bytes[role] == 0 ? "-" : FormatBytes(branch.bytes[role]));
  }
  line.push_back(FormatBytes(std::reduce(branch.bytes.begin(), branch.bytes.end())));
  return line;
}

void AppendChildren(const Branch& parent, size_t depth, std::span<const size_t> roles,
                    std::vector<TextRow>& lines) {
  for (const Branch& child : parent.children) {
    lines.push_back(Cells(child, depth, roles));
    AppendChildren(child, depth + 1, roles, lines);
  }
}

std::string FormatSeconds(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.2f s", seconds);
  if (seconds >= 1e-3) return absl::StrFormat("%.2f ms", seconds * 1e3);
  return absl::StrFormat("%.2f us", seconds * 1e6);
}

}  // namespace

std::string AlignColumns(std::span<const TextRow> rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const TextRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], CodePoints(row[i]));
  }
  std::string text;
  for (const TextRow& row : rows) {
    text.append(Printable(row[0])).append(widths[0] - CodePoints(row[0]), ' ');
    for (size_t i = 1; i < row.size(); ++i) {
      text.append(2 + widths[i] - row[i].size(), ' ').append(row[i]);
    }
    text += '\n';
  }
  return text;
}

std::string FormatTable(std::span<const Allocation> rows) {
  const Branch root = BuildTree(rows);
  std::vector<size_t> roles;
  TextRow heading = {"at the peak"};
  for (size_t role = 0; role < kRoleCount; ++role) {
    if (root.bytes[role] == 0) continue;
    roles.push_back(role);
    heading.emplace_back(kHeadings[role]);
  }
  heading.emplace_back("total");
  std::vector<TextRow> lines = {heading};
  AppendChildren(root, 0, roles, lines);
  lines.push_back(Cells(root, 0, roles));
  return AlignColumns(lines);
}

std::string FormatProcess(const MemoryStats& pool, const ProcessMemory& process) {
  const auto cell = [](size_t bytes) { return bytes == 0 ? "-" : FormatBytes(bytes); };
  const std::vector<TextRow> lines = {
      {"host memory", "now", "peak"},
      {"pool", cell(pool.reserved_bytes), cell(pool.peak_reserved_bytes)},
      {"convolution plans", cell(process.convolution_plans), "-"},
      {"cached graphs", cell(process.graphs), "-"},
      {"process, resident", cell(process.resident), cell(process.peak_resident)}};
  return AlignColumns(lines);
}

std::string LargestOwners(std::span<const Allocation> rows, size_t count) {
  std::map<std::string, size_t> bytes;
  for (const Allocation& row : rows) {
    bytes[Message(JoinScope(row.scope, row.name), " (", row.role, ")")] += row.actual_bytes;
  }
  std::vector<std::pair<std::string, size_t>> owners(bytes.begin(), bytes.end());
  std::ranges::sort(owners, [](const auto& a, const auto& b) {
    return a.second != b.second ? a.second > b.second : a.first < b.first;
  });
  owners.resize(std::min(count, owners.size()));
  return absl::StrJoin(owners, ", ", [](std::string* out, const auto& owner) {
    *out += owner.first + " " + FormatBytes(owner.second);
  });
}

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
