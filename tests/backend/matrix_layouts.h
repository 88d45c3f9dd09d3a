// Memory and layouts for the operands of matrix products.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "gtest/gtest.h"

namespace tally::testing {

// Ends at an inaccessible page, since sanitizers do not see masked vector loads and stores.
template <typename T>
class FencedArray {
 public:
  FencedArray(int64_t size, T value)
      : page_(sysconf(_SC_PAGESIZE)),
        bytes_((size * sizeof(T) / page_ + 2) * page_),
        mapping_(
            mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    T* fence = static_cast<T*>(mapping_) + (bytes_ - page_) / sizeof(T);
    EXPECT_EQ(mprotect(fence, page_, PROT_NONE), 0);
    values_ = {fence - size, fence};
    std::ranges::fill(values_, value);
  }
  ~FencedArray() { munmap(mapping_, bytes_); }
  FencedArray(const FencedArray&) = delete;
  FencedArray& operator=(const FencedArray&) = delete;

  std::span<T> values() const { return values_; }

 private:
  size_t page_, bytes_;
  void* mapping_;
  std::span<T> values_;
};

enum class Layout : uint8_t {
  kRows,
  kColumns,
  kWideRows,
  kWideColumns,
  kGaps,
  kReversed,
  kRepeated
};
inline constexpr int kLayouts = 7;

inline std::array<int64_t, 2> Strides(Layout layout, int64_t rows, int64_t columns) {
  switch (layout) {
    case Layout::kRows:
      return {columns, 1};
    case Layout::kColumns:
      return {1, rows};
    case Layout::kWideRows:
      return {1024, 1};
    case Layout::kWideColumns:
      return {1, 1024};
    case Layout::kGaps:
      return {2 * columns + 3, 2};
    case Layout::kReversed:
      return {-columns, 1};
    case Layout::kRepeated:
      break;
  }
  return {0, 1};
}

}  // namespace tally::testing
