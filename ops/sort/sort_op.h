#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tally/backend/formula.h"
#include "tally/imperative/operator.h"

namespace tally::internal {

// Gives the positions of the first `count` values of each sorted row.
struct SortOp final : Op<SortOp> {
  static constexpr std::string_view kName = "sort";
  static constexpr int64_t kLongestRow = int64_t{1} << 32;

  SortOp(int64_t count, bool descending) : count(count), descending(descending) {}

  Specs Infer(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  Attributes attributes() const override { return {{"count", count}, {"descending", descending}}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  int64_t count;
  bool descending;
};

// An unsigned number that ascends in the wanted order. All NaNs have one key, as have both zeros.
template <typename T>
TALLY_FORMULA auto SortKey(T value, bool descending) {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  Key key = 0;
  if constexpr (std::floating_point<T>) {
    memcpy(&key, &value, sizeof key);
    key = (key & kSign) != 0 ? Key{0} - key : key | kSign;
    if (IsNan(value)) key = ~Key{0};
  } else {
    key = static_cast<Key>(value) ^ kSign;
  }
  return descending ? ~key : key;
}

// Orders the positions in a row by their values, and those of equal values as they are.
template <typename T>
struct ComesFirst {
  TALLY_FORMULA bool operator()(int64_t a, int64_t b) const {
    const auto left = SortKey(row[a], descending);
    const auto right = SortKey(row[b], descending);
    return left < right || (left == right && a < b);
  }

  const T* row;
  bool descending;
};

}  // namespace tally::internal
