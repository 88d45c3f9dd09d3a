// Conversions of runs between float32 and bfloat16, with the bits that BFloat16 gives.
#pragma once

#include <cstdint>

#include "tally/base/bfloat16.h"

namespace tally::internal {

void WidenFloats(const BFloat16* from, int64_t size, float* to);
void NarrowFloats(const float* from, int64_t size, BFloat16* to);

// There and back. Only this one may work in place.
void RoundFloats(const float* from, int64_t size, float* to);

}  // namespace tally::internal
