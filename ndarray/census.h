#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "absl/container/flat_hash_map.h"

namespace tally::internal {

struct ArrayState;
struct Graph;
struct TapeNode;

// One device's arrays, tape nodes and graphs, as far as they were made while a LeakDetector lived.
struct Census {
  template <typename Object>
  using Births = absl::flat_hash_map<const Object*, uint64_t>;  // When each was made, by `clock`.

  std::atomic<int> detectors = 0;
  std::mutex mutex;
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
  void Enter(Census& census, const Object& object) {
    if (census.detectors.load(std::memory_order_relaxed) == 0 || census_ != nullptr) return;
    const std::scoped_lock lock(census.mutex);
    (census.*kList).emplace(&object, census.clock);
    census_ = &census;
  }

  void Leave(const Object& object) {
    if (census_ == nullptr) return;
    const std::scoped_lock lock(census_->mutex);
    (census_->*kList).erase(&object);
  }

 private:
  Census* census_ = nullptr;
};

}  // namespace tally::internal
