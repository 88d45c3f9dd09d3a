#include "tally/profiler/report/profile.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "tally/base/message.h"
#include "tally/profiler/ledger.h"

namespace tally::internal {
namespace {

// The outermost block that has less than all the gradients and optimizer state, and of those the
// one that has most. Its path is empty if there is none.
std::pair<std::string_view, size_t> DearestToTrain(const std::vector<Profile::Row>& rows) {
  std::set<std::pair<std::string_view, std::string_view>> parameters;
  for (const Profile::Row& row : rows) {
    if (row.role == Role::kParameter) parameters.emplace(row.scope, row.name);
  }
  std::map<std::string_view, size_t> by_path;
  size_t total = 0;
  for (const Profile::Row& row : rows) {
    if (row.role != Role::kGradient && row.role != Role::kOptimizerState) continue;
    if (!parameters.contains({row.scope, row.name})) continue;
    total += row.actual_bytes;
    for (std::string_view path = row.scope; !path.empty();) {
      by_path[path] += row.actual_bytes;
      const size_t colon = path.rfind(':');
      path = path.substr(0, colon == std::string_view::npos ? 0 : colon);
    }
  }
  std::pair<std::string_view, size_t> dearest;
  for (const auto& [path, bytes] : by_path) {
    if (bytes < total && bytes > dearest.second) dearest = {path, bytes};
  }
  return dearest;
}

}  // namespace

const Profile::Device& Profile::Fullest() const {
  return *std::ranges::max_element(devices, {},
                                   [](const Device& device) { return device.stats.peak_bytes; });
}

Profile::Row RowOf(const LedgerPart& part) {
  return {.scope = std::string(part.label.scope.view()),
          .name = part.label.FullName(),
          .role = part.label.role,
          .source = part.label.Source(),
          .type = part.shape.Text(),
          .requested_bytes = part.requested_bytes,
          .actual_bytes = part.actual_bytes};
}

std::vector<Profile::Row> MergeRows(std::span<const LedgerRow> rows) {
  std::map<std::tuple<std::string, std::string, Role, std::string, std::string>, size_t> places;
  std::vector<Profile::Row> merged;
  for (const LedgerRow& one : rows) {
    Profile::Row row = RowOf({one.label, one.requested_bytes, one.actual_bytes, one.shape});
    const auto [place, added] =
        places.try_emplace({row.scope, row.name, row.role, row.source, row.type}, merged.size());
    if (added) {
      merged.push_back(std::move(row));
      continue;
    }
    Profile::Row& sum = merged[place->second];
    ++sum.count;
    sum.requested_bytes += row.requested_bytes;
    sum.actual_bytes += row.actual_bytes;
  }
  return merged;
}

std::vector<Profile::Saving> SavingsInTheBooks(const Profile::Device& device) {
  size_t state = 0;
  for (const Profile::Row& row : device.at_peak) {
    if (row.role == Role::kOptimizerState) state += row.actual_bytes;
  }
  const auto [block, to_train] = DearestToTrain(device.at_peak);
  const MemoryStats& stats = device.stats;
  std::vector<Profile::Saving> savings = {
      {"Use an optimizer that keeps no state", state, "nn::Sgd optimizer(net.Parameters());",
       "of optimizer state at the peak"},
      {Message("Freeze ", block), to_train,
       Message("block.Freeze();  // ", block, ", before Initialize"),
       "of its gradients and optimizer state at the peak"},
      {"Let the pool cache nothing above the peak", stats.peak_reserved_bytes - stats.peak_bytes,
       Message("device.SetMemoryBudget(", stats.peak_bytes, ");"),
       "less held from the system; the peak stays"}};
  std::erase_if(savings, [&](const Profile::Saving& saving) {
    return saving.bytes <= stats.peak_bytes / 100 || stats.peak_bytes == 0;
  });
  std::ranges::sort(savings, std::greater(), &Profile::Saving::bytes);
  return savings;
}

}  // namespace tally::internal
