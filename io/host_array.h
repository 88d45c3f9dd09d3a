#pragma once

#include <cstdint>
#include <vector>

#include "tally/base/dtype.h"
#include "tally/base/shape.h"

namespace tally::internal {

// What a format's reader returns: row-major values in this machine's byte order, on no device yet.
struct HostArray {
  DType dtype;
  Shape shape;
  std::vector<uint8_t> bytes;
  bool had_odd_bools = false;  // The file had other bytes than 0 and 1, which were read as 1.
};

}  // namespace tally::internal
