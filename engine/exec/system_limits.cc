#include "tally/engine/exec/system_limits.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace tally::internal {
namespace {

using Words = std::vector<std::string>;

std::vector<Words> LinesOf(const std::filesystem::path& file) {
  std::vector<Words> lines;
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    lines.push_back(absl::StrSplit(line, ' ', absl::SkipEmpty()));
  }
  return lines;
}

// Empty for "max" and "-1", which mean no limit.
std::optional<uint64_t> NumberAt(const Words& words, size_t index) {
  uint64_t number = 0;
  if (index < words.size() && absl::SimpleAtoi(words[index], &number)) return number;
  return std::nullopt;
}

std::optional<uint64_t> NumberIn(const std::filesystem::path& file, size_t index = 0) {
  const std::vector<Words> lines = LinesOf(file);
  return lines.empty() ? std::nullopt : NumberAt(lines.front(), index);
}

std::optional<uint64_t> NumberAfter(const std::vector<Words>& lines, const std::string& key) {
  for (const Words& words : lines) {
    if (!words.empty() && words.front() == key) return NumberAt(words, 1);
  }
  return std::nullopt;
}

bool ListHas(const std::string& list, const std::string& item) {
  const Words items = absl::StrSplit(list, ',');
  return std::ranges::find(items, item) != items.end();
}

// The process's cgroup in the hierarchy of `controller`, which is "" for version 2. Lines are
// "id:controllers:path".
std::filesystem::path OwnCgroup(const std::filesystem::path& root, const std::string& controller) {
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && ListHas(fields[1], controller)) return fields[2];
  }
  return {};
}

// The kernel writes a space in a mount's paths as \040.
std::filesystem::path MountPath(const std::string& escaped) {
  std::string path;
  return absl::CUnescape(escaped, &path) ? path : escaped;
}

// The folders of the process's cgroups and of their visible ancestors, in both versions. A mount is
// "id parent device subtree folder ... - type source options".
std::vector<std::filesystem::path> CgroupFolders(const std::filesystem::path& root,
                                                 const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  for (const Words& mount : LinesOf(root / "proc/self/mountinfo")) {
    if (mount.size() < 10) continue;
    const std::string& type = mount[mount.size() - 3];
    const bool is_version1 = type == "cgroup" && ListHas(mount.back(), controller);
    if (!is_version1 && type != "cgroup2") continue;
    const std::filesystem::path below =
        OwnCgroup(root, is_version1 ? controller : "").lexically_relative(MountPath(mount[3]));
    if (below.empty() || *below.begin() == "..") continue;  // It shows another subtree.
    folders.push_back(root / MountPath(mount[4]).relative_path());
    for (const std::filesystem::path& name : below) {
      if (name != ".") folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

uint64_t LessOrZero(uint64_t amount, uint64_t less) { return amount - std::min(amount, less); }

// The kernel drops cached files before it refuses memory, so those do not count as taken.
uint64_t RoomInCgroup(const std::filesystem::path& folder) {
  const std::vector<Words> stat = LinesOf(folder / "memory.stat");
  const auto limit_in = [&](const char* file) {
    return NumberIn(folder / file).value_or(UINT64_MAX);
  };
  const auto taken = [&](const char* file, const std::string& prefix) {
    return LessOrZero(NumberIn(folder / file).value_or(0),
                      NumberAfter(stat, prefix + "active_file").value_or(0) +
                          NumberAfter(stat, prefix + "inactive_file").value_or(0));
  };
  // Version 1 also tells the limit of ancestors that are out of sight.
  const uint64_t version1 =
      std::min(limit_in("memory.limit_in_bytes"),
               NumberAfter(stat, "hierarchical_memory_limit").value_or(UINT64_MAX));
  const uint64_t version2 = std::min(limit_in("memory.max"), limit_in("memory.high"));
  return std::min(LessOrZero(version1, taken("memory.usage_in_bytes", "total_")),
                  LessOrZero(version2, taken("memory.current", "")));
}

uint64_t RoomInMachine(const std::filesystem::path& root) {
  if (const auto kib = NumberAfter(LinesOf(root / "proc/meminfo"), "MemAvailable:")) {
    return *kib * 1024;
  }
  return static_cast<uint64_t>(sysconf(_SC_AVPHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

}  // namespace

size_t AvailableMemoryUnder(const std::filesystem::path& root) {
  constexpr uint64_t kFixedMargin = uint64_t{64} << 20;
  uint64_t room = RoomInMachine(root);
  for (const std::filesystem::path& folder : CgroupFolders(root, "memory")) {
    room = std::min(room, RoomInCgroup(folder));
  }
  return std::max<uint64_t>(LessOrZero(room, room / 20 + kFixedMargin), 1);
}

int CpuQuotaUnder(const std::filesystem::path& root) {
  uint64_t cores = INT_MAX;
  const auto lower = [&](uint64_t quota, uint64_t period) {
    if (quota > 0 && period > 0) cores = std::min(cores, (quota - 1) / period + 1);
  };
  for (const std::filesystem::path& folder : CgroupFolders(root, "cpu")) {
    const auto number = [&](const char* file, size_t index) {
      return NumberIn(folder / file, index).value_or(0);
    };
    lower(number("cpu.cfs_quota_us", 0), number("cpu.cfs_period_us", 0));
    lower(number("cpu.max", 0), number("cpu.max", 1));
  }
  return static_cast<int>(cores);
}

}  // namespace tally::internal
