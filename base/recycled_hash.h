// Hash tables for what lasts no longer than a call.
#pragma once

#include <functional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "tally/base/recycled.h"

namespace tally::internal {

template <typename Key>
using RecycledSet = absl::flat_hash_set<Key, absl::Hash<Key>, std::equal_to<>, Recycled<Key>>;

template <typename Key, typename Value>
using RecycledMap = absl::flat_hash_map<Key, Value, absl::Hash<Key>, std::equal_to<>,
                                        Recycled<std::pair<const Key, Value>>>;

}  // namespace tally::internal
