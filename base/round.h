#pragma once

#include <cstddef>
#include <cstdint>

namespace tally::internal {

constexpr int64_t DivideUp(int64_t size, int64_t divisor) { return (size + divisor - 1) / divisor; }

// `step` is a power of two.
constexpr size_t AlignUp(size_t bytes, size_t step) { return (bytes + step - 1) & ~(step - 1); }

}  // namespace tally::internal
