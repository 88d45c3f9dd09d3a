#include "tally/profiler/table.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

using Line = std::vector<std::string>;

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

// A control character in a name would break the table, or command the terminal.
std::string Printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

Line Cells(const Branch& branch, size_t depth, std::span<const size_t> roles) {
  Line line = {std::string(2 * depth, ' ') + Printable(branch.name)};
  for (const size_t role : roles) {
    line.push_back(branch.bytes[role] == 0 ? "-" : FormatBytes(branch.bytes[role]));
  }
  line.push_back(FormatBytes(std::reduce(branch.bytes.begin(), branch.bytes.end())));
  return line;
}

void AppendChildren(const Branch& parent, size_t depth, std::span<const size_t> roles,
                    std::vector<Line>& lines) {
  for (const Branch& child : parent.children) {
    lines.push_back(Cells(child, depth, roles));
    AppendChildren(child, depth + 1, roles, lines);
  }
}

size_t CodePoints(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

// The first column to the left, the others to the right.
std::string Align(const std::vector<Line>& lines) {
  std::vector<size_t> widths(lines.front().size());
  for (const Line& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], CodePoints(line[i]));
  }
  std::string text;
  for (const Line& line : lines) {
    text.append(line[0]).append(widths[0] - CodePoints(line[0]), ' ');
    for (size_t i = 1; i < line.size(); ++i) {
      text.append(2 + widths[i] - line[i].size(), ' ').append(line[i]);
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::string FormatTable(std::span<const Allocation> rows) {
  const Branch root = BuildTree(rows);
  std::vector<size_t> roles;
  Line heading = {"at the peak"};
  for (size_t role = 0; role < kRoleCount; ++role) {
    if (root.bytes[role] == 0) continue;
    roles.push_back(role);
    heading.emplace_back(kHeadings[role]);
  }
  heading.emplace_back("total");
  std::vector<Line> lines = {heading};
  AppendChildren(root, 0, roles, lines);
  lines.push_back(Cells(root, 0, roles));
  return Align(lines);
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

}  // namespace tally::internal
