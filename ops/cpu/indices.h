#pragma once

#include <cstdint>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

// Reads a row-major array of int64, int32 or uint8.
class Indices {
 public:
  explicit Indices(const TensorView& view) : view_(view) {}

  int64_t size() const { return view_.size(); }

  int64_t operator[](int64_t position) const {
    if (view_.dtype == DType::kInt64) return view_.As<int64_t>()[position];
    if (view_.dtype == DType::kInt32) return view_.As<int32_t>()[position];
    return view_.As<uint8_t>()[position];
  }

 private:
  const TensorView& view_;
};

}  // namespace tally::internal
