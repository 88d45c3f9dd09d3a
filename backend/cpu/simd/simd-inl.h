// FloatVec: a vector of floats that formulas (backend/formula.h) can compute with. In a file that
// Highway compiles for each target, between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE:
//
//   HWY_FLATTEN float SumOfExponentials(const float* x, int64_t size) {
//     FloatVec sum(0);
//     ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
//       sum = sum + Exp(Load(x + i, count, /*padding=*/-INFINITY));
//     });
//     return SumOfLanes(sum);
//   }
//
// Exp and the other transcendental functions are in simd_math-inl.h.
//
// A formula is compiled for no particular target, and the compiler refuses to force a target's code
// into it. So the functions here are merely inline, and HWY_FLATTEN on the loop pulls them in.

// Highway includes this once for each target.
#if defined(TALLY_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_SIMD_INL_H_
#undef TALLY_SIMD_INL_H_
#else
#define TALLY_SIMD_INL_H_
#endif

#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "hwy/highway.h"
#include "tally/backend/formula.h"
#include "tally/base/bfloat16.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
inline constexpr int64_t kFloatLanes = hn::MaxLanes(FloatTag());

// This and FloatMask spell out their copying. That makes calls pass them through memory, on which
// code for different targets agrees even where nothing is inlined.
struct FloatVec {
  FloatVec(hn::Vec<FloatTag> raw) : raw(raw) {}
  explicit FloatVec(double number) : raw(hn::Set(FloatTag(), static_cast<float>(number))) {}
  FloatVec(const FloatVec& other) : raw(other.raw) {}
  FloatVec& operator=(const FloatVec& other) {
    raw = other.raw;
    return *this;
  }

  hn::Vec<FloatTag> raw;
};

struct FloatMask {
  FloatMask(hn::Mask<FloatTag> raw) : raw(raw) {}
  FloatMask(const FloatMask& other) : raw(other.raw) {}
  FloatMask& operator=(const FloatMask&) = delete;

  hn::Mask<FloatTag> raw;
};

inline FloatVec operator+(FloatVec a, FloatVec b) { return hn::Add(a.raw, b.raw); }
inline FloatVec operator-(FloatVec a, FloatVec b) { return hn::Sub(a.raw, b.raw); }
inline FloatVec operator*(FloatVec a, FloatVec b) { return hn::Mul(a.raw, b.raw); }
inline FloatVec operator/(FloatVec a, FloatVec b) { return hn::Div(a.raw, b.raw); }
inline FloatVec operator-(FloatVec x) { return hn::Neg(x.raw); }
inline FloatVec MultiplyAdd(FloatVec a, FloatVec b, FloatVec c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

inline FloatMask operator==(FloatVec a, FloatVec b) { return hn::Eq(a.raw, b.raw); }
inline FloatMask operator<(FloatVec a, FloatVec b) { return hn::Lt(a.raw, b.raw); }
inline FloatMask operator<=(FloatVec a, FloatVec b) { return hn::Le(a.raw, b.raw); }
inline FloatMask operator>(FloatVec a, FloatVec b) { return b < a; }
inline FloatMask operator>=(FloatVec a, FloatVec b) { return b <= a; }

// The scalar forms stay visible beside the vector forms.
using internal::Abs, internal::Floor, internal::IsNan, internal::Max, internal::Min,
    internal::Round, internal::Select, internal::Sign, internal::Sqrt;

inline FloatVec Select(FloatMask condition, FloatVec if_true, FloatVec if_false) {
  return hn::IfThenElse(condition.raw, if_true.raw, if_false.raw);
}

inline FloatMask IsNan(FloatVec x) { return hn::IsNaN(x.raw); }

// Highway's Max and Min leave the treatment of NaN to the processor.
inline FloatVec Max(FloatVec a, FloatVec b) { return Select(a < b, b, a); }
inline FloatVec Min(FloatVec a, FloatVec b) { return Select(b < a, b, a); }
inline FloatVec Abs(FloatVec x) { return hn::Abs(x.raw); }
inline FloatVec Sqrt(FloatVec x) { return hn::Sqrt(x.raw); }
inline FloatVec Floor(FloatVec x) { return hn::Floor(x.raw); }
inline FloatVec Round(FloatVec x) { return hn::Round(x.raw); }
inline FloatVec Sign(FloatVec x) {
  const FloatVec zero(0);
  return Select(x > zero, FloatVec(1), Select(x < zero, FloatVec(-1), zero));
}

inline float SumOfLanes(FloatVec x) { return hn::GetLane(hn::SumOfLanes(FloatTag(), x.raw)); }
inline float MaxOfLanes(FloatVec x) { return hn::GetLane(hn::MaxOfLanes(FloatTag(), x.raw)); }

// Copies fewer elements than a vector holds. A few moves of fixed sizes cost far less than one
// call.
template <int64_t kPiece = kFloatLanes / 2, typename T>
HWY_INLINE void CopyFew(const T* from, int64_t count, T* to) {
  if constexpr (kPiece > 0) {
    const int64_t done = count & kPiece;
    if (done != 0) std::memcpy(to, from, kPiece * sizeof(T));
    CopyFew<kPiece / 2>(from + done, count, to + done);
  }
}

// Reads `count` floats, at any alignment. The other lanes get `padding`.
inline FloatVec Load(const float* from, int64_t count = kFloatLanes, float padding = 0) {
  if (count == kFloatLanes) return hn::LoadU(FloatTag(), from);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Some processors may fault for a lane that is masked out, but only if it is in another page.
  constexpr uintptr_t kPage = 4096;
  if (count > 0 && reinterpret_cast<uintptr_t>(from) % kPage <= kPage - sizeof(FloatVec)) {
    const auto wanted = hn::FirstN(FloatTag(), count);
    return Select(wanted, hn::MaskedLoad(wanted, FloatTag(), from), FloatVec(padding));
  }
#endif
  HWY_ALIGN float lanes[kFloatLanes];
  hn::Store(hn::Set(FloatTag(), padding), FloatTag(), lanes);
  CopyFew(from, count, lanes);
  return hn::Load(FloatTag(), lanes);
}

// Writes the first `count` lanes.
inline void Store(FloatVec x, float* to, int64_t count = kFloatLanes) {
  if (count == kFloatLanes) return hn::StoreU(x.raw, FloatTag(), to);
  HWY_ALIGN float lanes[kFloatLanes];
  hn::Store(x.raw, FloatTag(), lanes);
  CopyFew(lanes, count, to);
}

using FloatBitsTag = hn::RebindToUnsigned<FloatTag>;
using BFloat16Tag = hn::Rebind<uint16_t, FloatTag>;

// The upper half of each lane gets the nearest bfloat16, unless the lane is NaN.
inline hn::Vec<FloatBitsTag> RoundedInUpperHalf(FloatVec x) {
  const FloatBitsTag tag;
  const auto bits = hn::BitCast(tag, x.raw);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(tag, 1));
  return hn::Add(hn::Add(bits, hn::Set(tag, 0x7FFF)), odd);
}

// Each lane as BFloat16 rounds it.
inline FloatVec RoundedToBFloat16(FloatVec x) {
  const FloatBitsTag tag;
  const auto quiet = hn::Or(hn::BitCast(tag, x.raw), hn::Set(tag, 0x400000));
  const auto either =
      hn::IfThenElse(hn::RebindMask(tag, IsNan(x).raw), quiet, RoundedInUpperHalf(x));
  return hn::BitCast(FloatTag(), hn::And(either, hn::Set(tag, 0xFFFF0000)));
}

// Load and Store for bfloat16, which widen and round. The other lanes get zero.
inline FloatVec Load(const BFloat16* from, int64_t count = kFloatLanes) {
  uint16_t few[kFloatLanes] = {};
  if (count != kFloatLanes) CopyFew(reinterpret_cast<const uint16_t*>(from), count, few);
  const auto halves = hn::LoadU(BFloat16Tag(), count == kFloatLanes ? &from->bits : few);
  return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(FloatBitsTag(), halves)));
}

// Cuts off the lower half of each lane.
inline void StoreTruncated(FloatVec x, BFloat16* to, int64_t count) {
  // A signed shift keeps the values within what the signed narrowing leaves unchanged.
  const auto bits = hn::BitCast(hn::RebindToSigned<FloatTag>(), x.raw);
  const auto halves = hn::BitCast(
      BFloat16Tag(), hn::DemoteTo(hn::Rebind<int16_t, FloatTag>(), hn::ShiftRight<16>(bits)));
  if (count == kFloatLanes) return hn::StoreU(halves, BFloat16Tag(), &to->bits);
  uint16_t few[kFloatLanes];
  hn::StoreU(halves, BFloat16Tag(), few);
  CopyFew(few, count, reinterpret_cast<uint16_t*>(to));
}

inline void Store(FloatVec x, BFloat16* to, int64_t count = kFloatLanes) {
  StoreTruncated(RoundedToBFloat16(x), to, count);
}

// Calls body(first, count) for each vector of [0, size); only the last may be short. The tail thus
// runs the same arithmetic as the rest, and an element's bits do not depend on its position.
template <typename Body>
HWY_INLINE void ForEachVector(int64_t size, const Body& body) {
  const int64_t tail = size & (kFloatLanes - 1);
  for (int64_t i = 0; i < size - tail; i += kFloatLanes) body(i, kFloatLanes);
  if (tail > 0) body(size - tail, tail);
}

// These let one kernel serve both types: it takes floats a vector at a time, and doubles one by
// one.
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
