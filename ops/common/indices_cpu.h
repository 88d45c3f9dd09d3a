#pragma once

#include <cstdint>
#include <optional>

#include "tally/backend/kernel.h"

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

// Checks one of the inputs. Call it before any parallel loop, so that the first bad index is the
// one reported.
inline void RequireIndicesWithin(int64_t low, int64_t high, const Kernel& kernel,
                                 const KernelArgs& args, int input = 1,
                                 std::optional<int64_t> ignored = std::nullopt) {
  const Indices indices(args.inputs[input]);
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t index = indices[i];
    if ((index < low || index >= high) && index != ignored) kernel.RejectIndex(args, i, index);
  }
}

}  // namespace tally::internal
