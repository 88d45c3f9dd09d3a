#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "tally/base/label.h"
#include "tally/engine/fork.h"

namespace tally::internal {

struct ArrayState;
struct DeviceState;
struct Graph;
struct TapeNode;

// A runtime's arrays, tape nodes and graphs, as far as they were made while a LeakDetector lived.
struct Census {
  struct Birth {
    uint64_t time = 0;  // By `clock`.
    const DeviceState* device = nullptr;
    std::optional<Label> maker;  // Of a handle that is not the first of its buffer.
  };
  template <typename Object>
  using Births = absl::flat_hash_map<const Object*, Birth>;

  std::atomic<int> detectors = 0;
  RuntimeMutex<> mutex;
  uint64_t clock = 0;
  Births<ArrayState> arrays;
  Births<TapeNode> nodes;
  Births<Graph> graphs;
};

// An object's place in a census. The object must leave before anything else of it is destroyed.
template <typename Object, Census::Births<Object> Census::* kList>
class CensusEntry {
 public:
  // Does nothing without a detector, or a second time.
  void Enter(Census& census, const Object& object, const DeviceState& device) {
    if (census.detectors.load(std::memory_order_relaxed) == 0 || census_ != nullptr) return;
    const std::scoped_lock lock(census.mutex);
    (census.*kList).emplace(&object, Census::Birth{census.clock, &device});
    census_ = &census;
  }

  void SetMaker(const Object& object, const Label& maker) {
    if (census_ == nullptr) return;
    const std::scoped_lock lock(census_->mutex);
    (census_->*kList)[&object].maker = maker;
  }

  void Leave(const Object& object) {
    if (census_ == nullptr || census_->mutex.inherited()) return;
    const std::scoped_lock lock(census_->mutex);
    (census_->*kList).erase(&object);
  }

 private:
  Census* census_ = nullptr;
};

}  // namespace tally::internal
