// MXNet's planner: a slot is named after its first tenant, and sized for its largest.

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>

#include "tally/graph/plan/plan.h"

namespace tally::internal {
namespace {

using FreeSlots = std::multimap<size_t, int>;  // By size, and then by age.

// The smallest of 1 to 16 times the size; else the largest down to a sixteenth.
std::optional<int> TakeSlot(FreeSlots& free, size_t bytes) {
  constexpr size_t kMatchRange = 16;
  auto slot = free.lower_bound(bytes);
  if (slot == free.end() || slot->first > bytes * kMatchRange) {
    if (slot == free.begin() || std::prev(slot)->first < bytes / kMatchRange) return std::nullopt;
    --slot;
  }
  return free.extract(slot).mapped();
}

}  // namespace

Plan AssignSlotsAsMxnet(std::span<const Tenancy> tenancies, const PlanRequest& request) {
  Plan plan;
  FreeSlots free_values;
  FreeSlots free_workspaces;
  const auto free_list = [&](const Label& label) -> FreeSlots& {
    return label.role == Role::kWorkspace ? free_workspaces : free_values;
  };
  std::multimap<size_t, int> busy_until;
  for (const Tenancy& tenancy : tenancies) {
    while (!busy_until.empty() && busy_until.begin()->first < tenancy.first()) {
      const int freed = busy_until.extract(busy_until.begin()).mapped();
      free_list(plan.slots[freed].label).emplace(plan.slots[freed].bytes, freed);
    }
    const Label& label = request.values[tenancy.tenants.front().value].label;
    const int index = TakeSlot(free_list(label), tenancy.bytes).value_or(plan.slots.size());
    if (index == std::ssize(plan.slots)) plan.slots.push_back({.label = label});
    Slot& slot = plan.slots[index];
    slot.bytes = std::max(slot.bytes, tenancy.bytes);
    slot.kept = tenancy.last == request.calls.size();
    busy_until.emplace(tenancy.last, index);
    for (const Tenancy::Tenant& tenant : tenancy.tenants) {
      plan.placements.push_back({tenant.value, index});
    }
  }
  return plan;
}

}  // namespace tally::internal
