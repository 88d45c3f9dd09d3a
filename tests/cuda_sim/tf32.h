#pragma once

#include <bit>
#include <cstdint>

namespace tally::sim {

// TF32 keeps 10 bits of the mantissa. It never applies to doubles.
inline double ToTf32(double value) { return value; }
inline float ToTf32(float value) {
  if (value != value) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~uint32_t{0x1FFF});
}

}  // namespace tally::sim
