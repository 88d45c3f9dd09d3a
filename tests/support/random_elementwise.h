// Random programs of elementwise calls, views, products and writes in place.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "tests/support/fusion_cases.h"

namespace tally::testing {

// The seed alone decides the calls. Every array is square, or broadcasts to that shape.
class RandomElementwise {
 public:
  static constexpr std::array kNumbers = {0.0, -0.0,  1.0,    -2.5,   0.1,      300.0,
                                          3e9, 1e-40, -1e-40, 1e-300, HUGE_VAL, double{NAN}};

  RandomElementwise(uint32_t seed, std::span<const NDArray> arguments)
      : random_(seed),
        values_(arguments.begin(), arguments.end()),
        size_(arguments[0].shape()[0]) {}

  std::vector<NDArray> Run() && {
    for (size_t calls = 2 + Below(30); calls > 0; --calls) {
      if (Below(8) == 0) {
        WriteInPlace();
      } else {
        values_.push_back(Below(4) == 0 ? OfAnyType() : Arithmetic());
      }
    }
    return {values_.back(), Any(), values_[Below(values_.size())]};
  }

 private:
  size_t Below(size_t end) { return random_() % end; }
  double Number() { return kNumbers[Below(kNumbers.size())]; }

  // Mostly a recent value, so that chains form, and sometimes through a view.
  NDArray Any() {
    const size_t back = Below(Below(3) == 0 ? values_.size() : 2);
    const NDArray& value = values_[values_.size() - 1 - back];
    switch (Below(16)) {
      case 0:
        return Transpose(value);
      case 1:
        return Slice(value, 0, -1, value.shape()[0]);
      case 2:
        return Slice(value, 1, 0, 1);
      default:
        return value;
    }
  }
  NDArray As(DType dtype) {
    const NDArray value = Any();
    return value.dtype() == dtype ? value : Cast(value, dtype);
  }
  bool IsSquare(const NDArray& x) const { return x.shape() == Shape{size_, size_}; }

  NDArray Arithmetic() {
    const NDArray a = As(DType::kFloat32);
    const size_t choice = Below(13);
    const NDArray b = choice >= 7 ? As(DType::kFloat32) : a;
    switch (choice) {
      case 0:
        return a * Number();
      case 1:
        return Tanh(a, Below(4) == 0 ? "named" : "");
      case 2:
        return -a;
      case 3:
        return Maximum(a, Number());
      case 4:
        return Clip(a, -0.0, 2);
      case 5:
        return Full(a.device(), {size_, size_}, Number());
      case 6: {
        const NDArray condition = As(DType::kBool);
        return Where(condition, a, Number());
      }
      case 7:
        return Where(As(DType::kBool), a, b);
      case 8:
        return a + b;
      case 9:
        return a * b;
      case 10:
        return a / b;
      default:
        return IsSquare(a) && IsSquare(b) ? MatMul(a, b) : Minimum(a, b);
    }
  }

  NDArray OfAnyType() {
    constexpr std::array kTypes = {DType::kFloat32, DType::kFloat64, DType::kInt32,
                                   DType::kInt64,   DType::kUInt8,   DType::kBool};
    const NDArray a = Any();
    const NDArray b = As(a.dtype());
    switch (Below(11)) {
      case 0:
        return Equal(a, b);
      case 1:
        return NotEqual(a, Number());
      case 2:
        return a < b;
      case 3:
        return a <= Number();
      case 4:
        return a > Number();
      case 5:
        return a >= b;
      case 6:
        return Where(As(DType::kBool), a, b);
      case 7:
        return Where(As(DType::kBool), -0.0, a);
      default:
        return Cast(a, kTypes[Below(kTypes.size())]);
    }
  }

  void WriteInPlace() {
    NDArray target = Any();
    NDArray source = As(target.dtype());
    if (target.shape()[0] == 1) source = Slice(source, 0, 0, 1);
    if (target.shape()[1] == 1) source = Slice(source, 1, 0, 1);
    if (target.dtype() == DType::kBool || Below(3) == 0) {
      target.CopyFrom(source);
    } else {
      target -= source;
    }
  }

  std::mt19937 random_;
  std::vector<NDArray> values_;
  int64_t size_;
};

// Compares the results, and the arguments as the program leaves them.
inline void ExpectRandomProgramsKeepBits(const Device& device, int64_t size, uint32_t first_seed,
                                         uint32_t count) {
  for (uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    const auto program = [seed](std::span<const NDArray> arguments) {
      return RandomElementwise(seed, arguments).Run();
    };
    const auto outcome = [&](const auto& function) {
      std::mt19937 random(seed);
      std::vector<NDArray> arrays;
      for (int i = 0; i < 4; ++i) {
        Floats values(size * size);
        for (float& value : values) {
          // Products would spread a NaN everywhere, so some arguments have none.
          const auto& numbers = RandomElementwise::kNumbers;
          value = i % 2 == 0 && random() % 4 == 0
                      ? static_cast<float>(numbers[random() % numbers.size()])
                      : static_cast<float>(random() % 41) / 8 - 2;
        }
        arrays.push_back(FromVector(device, values, {size, size}));
      }
      for (const NDArray& result : function(std::span<const NDArray>(arrays)))
        arrays.push_back(result);
      std::vector<std::vector<uint64_t>> bits;
      std::ranges::transform(arrays, std::back_inserter(bits), BitsOf);
      return bits;
    };
    ASSERT_EQ(outcome(Capture(program)), outcome(program)) << "seed " << seed << ", size " << size;
  }
}

}  // namespace tally::testing
