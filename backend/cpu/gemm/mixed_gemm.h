// The matrix product in mixed precision: bfloat16 factors, and sums in float32.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/gemm/gemm.h"
#include "tally/base/bfloat16.h"
#include "tally/base/dtype.h"

namespace tally::internal {

// Points to float32 or to bfloat16 elements.
template <bool kConst>
class MixedPointer {
 public:
  template <typename T>
  using To = std::conditional_t<kConst, const T, T>*;

  MixedPointer() = default;
  MixedPointer(To<float> data) : bytes_(reinterpret_cast<To<std::byte>>(data)) {}
  MixedPointer(To<BFloat16> data)
      : bytes_(reinterpret_cast<To<std::byte>>(data)), element_bytes_(sizeof(BFloat16)) {}

  MixedPointer(const MixedPointer<!kConst>& other)
    requires kConst
      : MixedPointer(other.is_float() ? MixedPointer(other.template As<float>())
                                      : MixedPointer(other.template As<BFloat16>())) {}

  explicit operator bool() const { return bytes_ != nullptr; }
  bool is_float() const { return element_bytes_ == sizeof(float); }

  template <typename T>
  To<T> As() const {
    return reinterpret_cast<To<T>>(bytes_);
  }

  MixedPointer& operator+=(int64_t elements) {
    bytes_ += elements * element_bytes_;
    return *this;
  }
  MixedPointer operator+(int64_t elements) const { return MixedPointer(*this) += elements; }

 private:
  To<std::byte> bytes_ = nullptr;
  int64_t element_bytes_ = sizeof(float);
};

using MixedInput = MixedPointer<true>;
using MixedOutput = MixedPointer<false>;

inline MixedOutput ElementsAt(void* data, DType dtype) {
  if (dtype == DType::kBFloat16) return static_cast<BFloat16*>(data);
  return static_cast<float*>(data);
}

struct MixedView {
  MixedInput data;
  int64_t row_stride, column_stride;
};

struct MixedKernel;

// As GemmProblem, but each array has either type. A bfloat16 result is rounded once, before
// `finish` sees it. The bias is never rounded.
struct MixedProblem {
  int64_t m, n, k;
  MixedView a, b;
  MixedOutput c;
  int64_t c_row_stride;
  MixedInput bias = {};
  bool accumulate = false;

  // A sum in order can be cut into products that accumulate in float32, without changing a bit.
  // AMX adds 32 terms at a time, so there that holds only for cuts at multiples of 32.
  bool in_order = false;

  // Whether float32 factors are rounded to bfloat16 as they are read. Otherwise this is a float32
  // product, some of whose arrays are stored in 16 bits.
  bool rounds = true;

  const float* packed_b = nullptr;
  const GemmFinish* finish = nullptr;
  const MixedKernel* kernel = nullptr;  // By default, the quickest on this processor.
};

// These promise what their float32 forms in gemm.h do.
void Gemm(const MixedProblem& problem, const Parallel& parallel);
int64_t MixedPackedFloats(int64_t k, int64_t n);
void PackFactor(const MixedProblem& problem, float* packed, const Parallel& parallel);

}  // namespace tally::internal
