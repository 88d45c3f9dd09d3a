#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

// How cuBLAS can read a factor where it lies.
struct BlasLayout {
  // Nothing if it cannot, and needs a row-major copy. `factor` is [..., rows, columns], not empty.
  static std::optional<BlasLayout> Of(const TensorSpec& factor);

  // The workspace that such a copy takes. What follows it is still aligned for cuBLAS.
  static size_t CopyBytes(const TensorSpec& factor);

  bool transposed;
  int64_t leading_stride;
  int64_t batch_stride;
};

}  // namespace tally::internal
