#pragma once

#include "tally/ndarray/array_state.h"

namespace tally::internal {

// A new row-major array with the host's values, under the label of this thread's OpScope.
NDArray Uploaded(DeviceState& device, const TensorSpec& spec, const void* values);

// Overwrites a row-major array from the host's memory, which is free again on return.
void Upload(const NDArray& array, const void* values);

}  // namespace tally::internal
