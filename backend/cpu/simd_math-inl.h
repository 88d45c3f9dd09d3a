// The transcendental functions of FloatVec. Highway's hold only within a range; these also agree
// with <cmath> at NaN, at the infinities and outside their domains.

// Highway includes this once for each target.
#if defined(TALLY_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_SIMD_MATH_INL_H_
#undef TALLY_SIMD_MATH_INL_H_
#else
#define TALLY_SIMD_MATH_INL_H_
#endif

#include <cfloat>
#include <cmath>

#include "hwy/contrib/math/math-inl.h"
#include "tally/backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

using internal::Erfc, internal::Exp, internal::Log, internal::Log1p, internal::Pow, internal::Tanh;

// Takes NaN to a bound too: Highway's functions convert their argument to an integer.
inline FloatVec ForceInto(FloatVec x, double low, double high) {
  return Min(FloatVec(high), Max(FloatVec(low), x));
}

inline FloatVec KeepNan(FloatVec x, FloatVec result) { return Select(IsNan(x), x, result); }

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

// For a `base` that is not negative. It works in float64, because the exponential magnifies the
// error of the logarithm, and so that Pow(2, 3) is 8.
inline FloatVec PowOfMagnitude(FloatVec base, FloatVec exponent) {
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  const auto infinity = hn::Set(wide, INFINITY);
  const auto reach = hn::Set(wide, 110);  // Gives 0 or infinity in float32.
  HWY_ALIGN float lanes[2][kFloatLanes];
  hn::Store(base.raw, FloatTag(), lanes[0]);
  hn::Store(exponent.raw, FloatTag(), lanes[1]);
  for (size_t i = 0; i < kFloatLanes; i += hn::Lanes(wide)) {
    const auto x = hn::PromoteTo(wide, hn::Load(narrow, lanes[0] + i));
    auto log = hn::IfThenElse(hn::Eq(x, infinity), x, hn::Log(wide, x));
    log = hn::IfThenElse(hn::Eq(x, hn::Zero(wide)), hn::Neg(infinity), log);
    auto product = hn::Mul(log, hn::PromoteTo(wide, hn::Load(narrow, lanes[1] + i)));
    product =
        hn::IfThenElse(hn::Lt(hn::Abs(product), reach), product, hn::CopySign(reach, product));
    hn::Store(hn::DemoteTo(narrow, hn::Exp(wide, product)), narrow, lanes[0] + i);
  }
  const FloatVec power = Load(lanes[0]);
  return Select(power < FloatVec(FLT_MAX), power, FloatVec(INFINITY));  // DemoteTo may saturate.
}

inline FloatVec Pow(FloatVec base, FloatVec exponent) {
  const FloatVec one(1);
  const auto is_whole = [](FloatVec x) HWY_ATTR { return x == FloatVec(hn::Floor(x.raw)); };
  const FloatVec size = Select(Abs(base) == one, one, PowOfMagnitude(Abs(base), exponent));
  const FloatVec of_whole =
      Select(is_whole(exponent * FloatVec(0.5)), size, hn::CopySign(size.raw, base.raw));
  const FloatVec of_fraction =
      Select(base == FloatVec(-INFINITY), size, Select(base < FloatVec(0), FloatVec(NAN), size));
  const FloatVec power =
      KeepNan(base, KeepNan(exponent, Select(is_whole(exponent), of_whole, of_fraction)));
  return Select(base == one, one, Select(exponent == FloatVec(0), one, power));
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
