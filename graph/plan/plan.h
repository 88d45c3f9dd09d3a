#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tally/graph/trace/trace.h"
#include "tally/profiler/ledger.h"

namespace tally::internal {

// One allocation that a pass needs.
struct Slot {
  size_t bytes = 0;
  Label label;
  LedgerParts parts;  // Set for an arena: the values that are live when it is fullest.
  bool kept = false;  // Whether something in it is needed after the pass.
};

struct Placement {
  int value = 0;
  int slot = 0;
  size_t offset = 0;
};

struct Plan {
  std::vector<Slot> slots;
  std::vector<Placement> placements;
};

enum class Lifetime {
  kElsewhere,  // Not the plan's to place.
  kPass,       // Until its last use.
  kBeyond,     // Until after the pass.
};

struct PlanRequest {
  std::span<const TracedCall> calls;
  std::span<const Value> values;
  std::span<const Lifetime> lifetimes;  // By value.
  size_t alignment = 1;
  bool gluon_rules = false;
  Label arena_label;
};

// Finds room for the values that the calls use: in one arena or, under Gluon's rules, in slots.
Plan MakePlan(const PlanRequest& request);

// Values that take over one piece of memory from each other, in place. Times number the calls, and
// both ends are included.
struct Tenancy {
  struct Tenant {
    int value = 0;
    size_t from = 0;
  };

  std::vector<Tenant> tenants;
  size_t bytes = 0;
  size_t last = 0;

  size_t first() const { return tenants.front().from; }
};

// The two policies. `tenancies` are in the order in which they begin.
Plan PackIntoArena(std::span<const Tenancy> tenancies, const PlanRequest& request);
Plan AssignSlotsAsMxnet(std::span<const Tenancy> tenancies, const PlanRequest& request);

}  // namespace tally::internal
