// Lets one kernel serve both types: it takes floats a vector at a time, and doubles one by one.

// Highway includes this once for each target.
#if defined(TALLY_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_LANES_INL_H_
#undef TALLY_LANES_INL_H_
#else
#define TALLY_LANES_INL_H_
#endif

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

template <typename T>
using LanesOf = std::conditional_t<std::same_as<T, float>, FloatVec, double>;

template <typename T>
inline constexpr int64_t kLanesOf = std::same_as<T, float> ? kFloatLanes : 1;

inline double Load(const double* from, int64_t /*count*/ = 1) { return *from; }
inline void Store(double x, double* to, int64_t /*count*/ = 1) { *to = x; }

inline double MultiplyAdd(double a, double b, double c) { return a * b + c; }

// ForEachVector, for either type.
template <typename T, typename Body>
HWY_INLINE void ForEachLanes(int64_t size, const Body& body) {
  if constexpr (std::same_as<T, float>) {
    ForEachVector(size, body);
  } else {
    for (int64_t i = 0; i < size; ++i) body(i, 1);
  }
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
