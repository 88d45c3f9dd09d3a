#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "tally/base/label.h"
#include "tally/ndarray/object_registry.h"

namespace tally::internal {

// An array's handle or buffer, a tape node, or a graph.
struct Holding {
  const void* object;
  const Label& label;
  size_t bytes;
  uint64_t made_at;
};

// Both need the registry's lock. What is on one device may be held from another.
void ForEachHolding(const DeviceState& device, absl::FunctionRef<void(const Holding&)> visit);

// In words, what keeps each object alive. One that is not listed is held by a handle.
absl::flat_hash_map<const void*, SharedText> FindHolders(const ObjectRegistry& registry);

}  // namespace tally::internal
