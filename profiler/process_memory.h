#pragma once

#include <cstddef>

namespace tally::internal {

// The host memory of the whole process, in bytes. Only reports read this.
struct ProcessMemory {
  static ProcessMemory Measure();
  static size_t Resident() noexcept;  // That figure alone, quickly and without heap.

  size_t convolution_plans = 0;
  size_t graphs = 0;
  size_t resident = 0;  // This and its peak are 0 if Linux does not tell.
  size_t peak_resident = 0;
};

}  // namespace tally::internal
