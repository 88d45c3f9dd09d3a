#include "tally/profiler/report/table.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tally/base/message.h"
#include "tally/profiler/report/text.h"

namespace tally::internal {
namespace {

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

}  // namespace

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
