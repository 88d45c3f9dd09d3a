// The transcendental functions of FloatVec. Highway's hold only within a range; these also agree
// with <cmath> at NaN, at the infinities and outside their domains.

// Highway includes this once for each target.
#if defined(TALLY_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_SIMD_MATH_INL_H_
#undef TALLY_SIMD_MATH_INL_H_
#else
#define TALLY_SIMD_MATH_INL_H_
#endif

#include <cmath>

#include "hwy/contrib/math/math-inl.h"
#include "tally/backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

using internal::Erfc, internal::Exp, internal::Log, internal::Log1p, internal::Tanh;

// Takes NaN to a bound too: Highway's functions convert their argument to an integer.
inline FloatVec ForceInto(FloatVec x, double low, double high) {
  return Min(FloatVec(high), Max(FloatVec(low), x));
}

inline FloatVec KeepNan(FloatVec x, FloatVec result) { return Select(hn::IsNaN(x.raw), x, result); }

inline FloatVec Exp(FloatVec x) {
  return KeepNan(x, hn::Exp(FloatTag(), ForceInto(x, -105, 89).raw));  // 0 and infinity.
}

inline FloatVec Tanh(FloatVec x) {
  return KeepNan(x, hn::Tanh(FloatTag(), ForceInto(x, -10, 10).raw));
}

inline FloatVec Log(FloatVec x) {
  const FloatVec zero(0);
  const FloatVec infinity(INFINITY);
  const FloatVec positive = Select(x == infinity, x, hn::Log(FloatTag(), Abs(x).raw));
  return Select(x > zero, positive, Select(x == zero, -infinity, FloatVec(NAN)));
}

inline FloatVec Log1p(FloatVec x) {
  const FloatVec one(1);
  const FloatVec sum = one + x;
  const FloatVec rounded = sum - one;  // What the sum kept of x.
  const FloatVec correction = Select(rounded == x, one, x / rounded);
  return Select(sum == one, x, Log(sum) * correction);
}

// The Chebyshev fit of Numerical Recipes (6.2), whose error is relative, so it holds in the tail.
inline FloatVec Erfc(FloatVec x) {
  const FloatVec z = Abs(x);
  const FloatVec t = FloatVec(2) / (FloatVec(2) + z);
  const auto step = [&t](FloatVec sum, double coefficient) HWY_ATTR -> FloatVec {
    return hn::MulAdd(sum.raw, t.raw, FloatVec(coefficient).raw);
  };
  FloatVec fit = step(step(step(FloatVec(0.17087277), -0.82215223), 1.48851587), -1.13520398);
  fit = step(step(step(fit, 0.27886807), -0.18628806), 0.09678418);
  fit = step(step(step(fit, 0.37409196), 1.00002368), -1.26551223);
  const FloatVec tail = t * Exp(fit - z * z);
  return Select(x < FloatVec(0), FloatVec(2) - tail, tail);
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
