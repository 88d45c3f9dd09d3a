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

}  // namespace internal

// float32.
NDArray Zeros(const Device& device, const Shape& shape, const Name& name = {});
NDArray Ones(const Device& device, const Shape& shape, const Name& name = {});

NDArray Full(const Device& device, const Shape& shape, double value, DType dtype = DType::kFloat32,
             const Name& name = {});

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
