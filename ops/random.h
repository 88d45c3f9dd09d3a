#pragma once

#include <cstdint>

#include "tally/ndarray/ndarray.h"

namespace tally {

// The numbers depend on the runtime's seed and on the order of the calls, never on threads.

// float32, in [low, high).
NDArray RandomUniform(const Device& device, const Shape& shape, double low = 0, double high = 1,
                      const Name& name = {});

// float32.
NDArray RandomNormal(const Device& device, const Shape& shape, double mean = 0, double stddev = 1,
                     const Name& name = {});

// int64, in [low, high).
NDArray RandomInt(const Device& device, const Shape& shape, int64_t low, int64_t high,
                  const Name& name = {});

enum class Replacement { kWithout, kWith };

// Draws `count` int64 positions from each row of floating `weights`, whose last axis they replace.
// Chances are in proportion to the weights. A weight that is negative or not finite fails the
// result, as does a row with too few above zero: reading it throws InvalidArgument.
NDArray Multinomial(const NDArray& weights, int64_t count,
                    Replacement replacement = Replacement::kWithout, const Name& name = {});

// In training, zeroes each element with probability `rate` and divides the others by 1 - rate.
// Otherwise returns `x` itself.
NDArray ApplyDropout(const NDArray& x, double rate, const Name& name = {});

}  // namespace tally
