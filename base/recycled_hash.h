// Hash tables for what lasts no longer than a call. Abseil's are quicker to search, but a failed
// allocation leaves them corrupt.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/hash/hash.h"
#include "tally/base/recycled.h"

namespace tally::internal {

template <typename Key>
using RecycledSet = std::unordered_set<Key, absl::Hash<Key>, std::equal_to<>, Recycled<Key>>;

template <typename Key, typename Value>
using RecycledMap = std::unordered_map<Key, Value, absl::Hash<Key>, std::equal_to<>,
                                       Recycled<std::pair<const Key, Value>>>;

}  // namespace tally::internal
