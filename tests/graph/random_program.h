#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "tally/tally.h"

namespace tally::testing {

// From a square matrix to a number, through values of several sizes, layouts and lifetimes.
inline NDArray RandomProgram(unsigned seed, const NDArray& x) {
  std::mt19937 random(seed);
  std::vector<NDArray> made = {Tanh(x)};
  const auto next = [&](const NDArray& a, const NDArray& b) {
    switch (random() % 8) {
      case 0:
        return a + b;
      case 1:
        return Tanh(a * b);
      case 2:
        return Sigmoid(MatMul(a, b));
      case 3:
        return Transpose(a);
      case 4:
        return a - Mean(b, 0);
      case 5:
        return Relu(a) * Slice(b, 1, 1, 2);
      case 6:
        return ApplyDropout(a, 0.25);
      default:
        return NDArray(a.Clone() -= b);
    }
  };
  for (int i = 0; i < 25; ++i) {
    const NDArray a = made[made.size() - 1 - random() % std::min<size_t>(made.size(), 3)];
    const NDArray b = made[random() % made.size()];
    made.push_back(next(a, b));
  }
  return Sum(made.back() + made[random() % made.size()]);
}

}  // namespace tally::testing
