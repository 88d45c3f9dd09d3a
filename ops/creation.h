#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "tally/ndarray/ndarray.h"

namespace tally {
namespace internal {

NDArray FromHost(const Device& device, DType dtype, const void* values, size_t count,
                 const Shape& shape, const Name& name);

NDArray SteppedRange(const Device& device, double begin, double end, double step, DType dtype,
                     const Name& name);

template <typename T>
concept Arithmetic = std::is_arithmetic_v<T>;

template <typename... Numbers>
inline constexpr DType kRangeType =
    (std::is_integral_v<Numbers> && ...) ? DType::kInt64 : DType::kFloat32;

}  // namespace internal

// float32.
NDArray Zeros(const Device& device, const Shape& shape, const Name& name = {});
NDArray Ones(const Device& device, const Shape& shape, const Name& name = {});

NDArray Full(const Device& device, const Shape& shape, double value, DType dtype = DType::kFloat32,
             const Name& name = {});

// With the shape, type and device of `x`.
NDArray ZerosLike(const NDArray& x, const Name& name = {});

// begin, begin + step and so on, short of `end`. By default it is int64 if all three are integers,
// and else float32.
template <internal::Arithmetic Begin, internal::Arithmetic End, internal::Arithmetic Step = int>
NDArray Arange(const Device& device, Begin begin, End end, Step step = 1,
               DType dtype = internal::kRangeType<Begin, End, Step>, const Name& name = {}) {
  return internal::SteppedRange(device, static_cast<double>(begin), static_cast<double>(end),
                                static_cast<double>(step), dtype, name);
}
template <internal::Arithmetic End>
NDArray Arange(const Device& device, End end, const Name& name = {}) {
  return Arange(device, 0, end, 1, internal::kRangeType<End>, name);
}

// `count` evenly spaced values, both ends included. An integer type cuts off the fractions of the
// ends, and then those of the values.
NDArray Linspace(const Device& device, double first, double last, int64_t count,
                 DType dtype = DType::kFloat32, const Name& name = {});

// Copies `values`, which are in row-major order.
template <Element T>
NDArray FromVector(const Device& device, const std::vector<T>& values, const Shape& shape,
                   const Name& name = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<uint8_t> bytes(values.begin(), values.end());
    return internal::FromHost(device, DType::kBool, bytes.data(), bytes.size(), shape, name);
  } else {
    return internal::FromHost(device, internal::kDTypeOf<T>, values.data(), values.size(), shape,
                              name);
  }
}

}  // namespace tally
