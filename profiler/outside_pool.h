// The host memory that Tally holds outside its pools, for reports. It is counted for the whole
// process, and no decision may depend on it, since a dry run holds other amounts.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace tally::internal {

// Counts some bytes under a kind for as long as it lives. Thread-safe.
class OutsidePool {
 public:
  enum Kind { kConvolutionPlans, kGraphs, kKindCount };

  OutsidePool(Kind kind, size_t bytes) : kind_(kind), bytes_(bytes) { totals_[kind_] += bytes_; }
  ~OutsidePool() { totals_[kind_] -= bytes_; }
  OutsidePool(const OutsidePool&) = delete;
  OutsidePool& operator=(const OutsidePool&) = delete;

  size_t bytes() const { return bytes_; }

  static size_t Total(Kind kind) { return totals_[kind]; }

 private:
  static inline std::array<std::atomic<size_t>, kKindCount> totals_{};

  const Kind kind_;
  const size_t bytes_;
};

}  // namespace tally::internal
