#pragma once

#include <bit>
#include <cstdint>

namespace tally::internal {

// The upper half of a float32: its range, with 8 bits of precision. It is only stored, and all
// arithmetic is on floats.
struct BFloat16 {
  BFloat16() = default;

  // To the nearest, and ties to even. A NaN stays one.
  constexpr explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFF) > 0x7F800000;
    bits = (is_nan ? wide | 0x400000 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }

  constexpr explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

}  // namespace tally::internal
