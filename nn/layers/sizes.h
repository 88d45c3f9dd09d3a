// Checks of a layer's sizes, and the initializer that follows from them.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "tally/base/message.h"
#include "tally/nn/initializer.h"

namespace tally::internal {

// Returns a size that a layer's constructor was given. `what` names both: "Lstm: hidden".
inline int64_t AtLeastOne(int64_t size, std::string_view what) {
  if (size < 1) Reject(what, " is ", size, ", but must be at least 1");
  return size;
}

// PyTorch's usual start for a layer's parameters: uniform within 1 / sqrt(size).
inline nn::Initializer UsualInitializer(int64_t size) {
  const double bound = 1 / std::sqrt(static_cast<double>(size));
  return nn::Uniform(-bound, bound);
}

}  // namespace tally::internal
