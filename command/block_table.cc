#include "command/block_table.h"

#include <algorithm>
#include <array>
#include <functional>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "tally/base/message.h"
#include "tally/profiler/report/formats.h"

namespace tally::command {
namespace {

constexpr size_t kMostBlockLines = 24;

struct BlockBytes {
  BlockBytes& Child(const std::string& child) {
    // Rows mostly come block by block.
    const auto found = std::find_if(children.rbegin(), children.rend(),
                                    [&](const BlockBytes& one) { return one.name == child; });
    return found != children.rend() ? *found : children.emplace_back(BlockBytes{.name = child});
  }

  void Add(const BlockBytes& other) {
    std::ranges::transform(own, other.own, own.begin(), std::plus());
    total += other.total;
    for (const BlockBytes& child : other.children) Child(child.name).Add(child);
  }

  std::string name;
  std::array<size_t, internal::kRoleCount> own{};  // By role, without its children's.
  size_t total = 0;                                // With them.
  std::vector<BlockBytes> children;                // In the order of their first rows.
};

// The names and sizes of all the parameters in a block. Empty if it has none.
std::string Anatomy(const BlockBytes& block) {
  const size_t bytes = block.own[static_cast<size_t>(Role::kParameter)];
  std::string text = bytes == 0 ? "" : internal::Message(bytes);
  for (const BlockBytes& child : block.children) {
    if (const std::string inner = Anatomy(child); !inner.empty())
      text += "(" + child.name + ":" + inner + ")";
  }
  return text;
}

// Layers are neighbours whose names differ only in a last number. What they hold at the peak may
// differ, so their parameters say whether they are equal.
void MergeEqualLayers(BlockBytes& block) {
  const auto stem_size = [](const std::string& name) {
    return name.find_last_not_of("0123456789") + 1;
  };
  const auto kind_of = [&](const BlockBytes& layer) {
    const size_t stem = stem_size(layer.name);
    const std::string anatomy = stem == layer.name.size() ? "" : Anatomy(layer);
    return anatomy.empty() ? "" : layer.name.substr(0, stem) + ":" + anatomy;
  };
  std::vector<BlockBytes> layers = std::exchange(block.children, {});
  for (size_t first = 0, end = 0; first < layers.size(); first = end) {
    const std::string kind = kind_of(layers[first]);
    BlockBytes& merged = block.children.emplace_back(std::move(layers[first]));
    for (end = first + 1; end < layers.size() && !kind.empty() && kind_of(layers[end]) == kind;)
      merged.Add(layers[end++]);
    if (end - first > 1) {
      const std::string& last = layers[end - 1].name;
      merged.name +=
          internal::Message("-", last.substr(stem_size(last)), " (", end - first, " equal)");
    }
    MergeEqualLayers(merged);
  }
}

// A block that holds nothing but one child shares its line.
void JoinOnlyChildren(BlockBytes& block) {
  for (BlockBytes& child : block.children) {
    while (child.children.size() == 1 && child.children[0].total == child.total) {
      BlockBytes only = std::move(child.children[0]);
      only.name = child.name + "." + only.name;
      child = std::move(only);
    }
    JoinOnlyChildren(child);
  }
}

void ListTotals(const BlockBytes& block, std::vector<size_t>& totals) {
  for (const BlockBytes& child : block.children) {
    totals.push_back(child.total);
    ListTotals(child, totals);
  }
}

// Books each block of at most `too_small` bytes under the nearest larger one around it.
void ListRows(const BlockBytes& block, const std::string& scope, size_t too_small,
              std::vector<Allocation>& rows) {
  for (size_t role = 0; role < block.own.size(); ++role) {
    if (block.own[role] == 0) continue;
    rows.push_back({.scope = scope,
                    .name = "others",
                    .role = static_cast<Role>(role),
                    .actual_bytes = block.own[role]});
  }
  for (const BlockBytes& child : block.children) {
    ListRows(child, child.total > too_small ? internal::JoinScope(scope, child.name) : scope,
             too_small, rows);
  }
}

}  // namespace

std::string BlockTable(std::span<const internal::Profile::Row> rows) {
  BlockBytes root;
  for (const internal::Profile::Row& row : rows) {
    std::vector<std::string> path = absl::StrSplit(row.scope, ':');
    if (row.scope.empty()) path = {"(" + row.name + ")"};
    BlockBytes* block = &root;
    root.total += row.actual_bytes;
    for (const std::string& part : path) {
      block = &block->Child(part);
      block->total += row.actual_bytes;
    }
    block->own[static_cast<size_t>(row.role)] += row.actual_bytes;
  }
  MergeEqualLayers(root);
  JoinOnlyChildren(root);

  std::vector<size_t> totals;
  ListTotals(root, totals);
  std::ranges::sort(totals, std::greater());
  totals.resize(kMostBlockLines + 1);
  std::vector<Allocation> shown;
  ListRows(root, "", std::max(totals.back(), root.total / 200), shown);
  // The line of what is left over goes last.
  std::vector<Allocation> others;
  const auto is_left_over = [](const Allocation& row) { return row.scope.empty(); };
  std::ranges::copy_if(shown, std::back_inserter(others), is_left_over);
  std::erase_if(shown, is_left_over);
  shown.insert(shown.end(), others.begin(), others.end());
  return internal::FormatTable(shown);
}

}  // namespace tally::command
