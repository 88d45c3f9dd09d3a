// The transcendental functions of FloatVec. Unlike Highway's, they also agree with <cmath> at NaN,
// at the infinities and outside their domains.

// Highway includes this once for each target.
#if defined(TALLY_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_SIMD_MATH_INL_H_
#undef TALLY_SIMD_MATH_INL_H_
#else
#define TALLY_SIMD_MATH_INL_H_
#endif

#include <cfloat>
#include <cmath>
#include <numbers>

#include "hwy/contrib/math/math-inl.h"
#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

using internal::Cos, internal::Erf, internal::Erfc, internal::Exp, internal::Expm1, internal::Log,
    internal::Log1p, internal::Pow, internal::Sin, internal::Tanh;

// exp(x) = power * (1 + excess), where the power is one of two, or zero.
struct SplitExponential {
  FloatVec power, excess;
};

// For x up to 89. What would be denormal is zero, and NaN stays NaN.
inline SplitExponential SplitExp(FloatVec x) {
  constexpr double kLn2High = 0.693359375;  // Few bits, so that its multiples are exact.
  const FloatVec bounded = Max(x, FloatVec(-88));
  // Adding this rounds to a whole number, and leaves that in the low bits as a float's exponent.
  const FloatVec rounder(0x1.8p23 + 127);
  const FloatVec shifted = MultiplyAdd(bounded, FloatVec(std::numbers::log2e), rounder);
  const FloatVec whole = shifted - rounder;
  const FloatVec r = MultiplyAdd(whole, FloatVec(kLn2High - std::numbers::ln2),
                                 MultiplyAdd(whole, FloatVec(-kLn2High), bounded));
  // A fit of (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
  const FloatVec square = r * r;
  const FloatVec high =
      MultiplyAdd(square, FloatVec(0.00139412231),
                  MultiplyAdd(r, FloatVec(0.00836683357), FloatVec(0.0416663515)));
  const FloatVec fit =
      MultiplyAdd(square, high, MultiplyAdd(r, FloatVec(0.166665406), FloatVec(0.500000005)));
  const auto bits = hn::BitCast(hn::RebindToUnsigned<FloatTag>(), shifted.raw);
  return {hn::BitCast(FloatTag(), hn::ShiftLeft<23>(bits)), MultiplyAdd(square, fit, r)};
}

// Exp for x up to about 0, which saves the checks for overflow.
inline FloatVec Decay(FloatVec x) {
  const SplitExponential split = SplitExp(x);
  return MultiplyAdd(split.power, split.excess, split.power);
}

inline double Decay(double x) { return std::exp(x); }

inline FloatVec Exp(FloatVec x) {
  const SplitExponential split = SplitExp(x);
  const FloatVec usual = MultiplyAdd(split.power, split.excess, split.power);
  // The power overflows a little before the result does.
  const FloatVec half = MultiplyAdd(FloatVec(0x1p127), split.excess, FloatVec(0x1p127));
  const FloatVec infinity(INFINITY);
  return Select(x > FloatVec(89), infinity, Select(split.power == infinity, half + half, usual));
}

inline FloatVec Expm1(FloatVec x) {
  const SplitExponential split = SplitExp(x);
  return MultiplyAdd(split.power, split.excess, split.power - FloatVec(1));
}

inline FloatVec Tanh(FloatVec x) {
  const FloatVec less_one = Expm1(Abs(x) * FloatVec(-2));
  return hn::CopySign((less_one / (less_one + FloatVec(2))).raw, x.raw);
}

inline FloatVec KeepNan(FloatVec x, FloatVec result) { return Select(IsNan(x), x, result); }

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
  const auto is_whole = [](FloatVec x) HWY_ATTR { return x == Floor(x); };
  const FloatVec size = Select(Abs(base) == one, one, PowOfMagnitude(Abs(base), exponent));
  const FloatVec of_whole =
      Select(is_whole(exponent * FloatVec(0.5)), size, hn::CopySign(size.raw, base.raw));
  const FloatVec of_fraction =
      Select(base == FloatVec(-INFINITY), size, Select(base < FloatVec(0), FloatVec(NAN), size));
  const FloatVec power =
      KeepNan(base, KeepNan(exponent, Select(is_whole(exponent), of_whole, of_fraction)));
  return Select(base == one, one, Select(exponent == FloatVec(0), one, power));
}

// erfc(|x|) is exp(-x^2) times a smooth function of t. The fit of that has a relative error of
// 1e-7, so it holds in the tail. Its even and odd terms do not wait for each other.
inline FloatVec Erfc(FloatVec x) {
  const FloatVec t = FloatVec(2) / (FloatVec(2) + Abs(x));
  const FloatVec square = t * t;
  const auto step = [&square](FloatVec sum, double coefficient)
                        HWY_ATTR { return MultiplyAdd(sum, square, FloatVec(coefficient)); };
  FloatVec even = step(step(FloatVec(-0.0601011775), -0.496773988), -0.0333693437);
  even = step(step(even, 0.242481306), 0.282082379);
  const FloatVec odd =
      step(step(step(FloatVec(0.289414436), 0.288462222), 0.205350474), 0.282453656);
  const FloatVec tail = MultiplyAdd(odd, t, even) * (t * Decay(-(x * x)));
  return Select(x < FloatVec(0), FloatVec(2) - tail, tail);
}

// Near zero, 1 - Erfc(x) would cancel, so there it is Taylor's series.
inline FloatVec Erf(FloatVec x) {
  const FloatVec square = x * x;
  FloatVec series(-1.0 / 1320);
  for (const double coefficient : {1.0 / 216, -1.0 / 42, 1.0 / 10, -1.0 / 3, 1.0}) {
    series = MultiplyAdd(series, square, FloatVec(coefficient));
  }
  return Select(square < FloatVec(0.25), series * x * FloatVec(2 * std::numbers::inv_sqrtpi),
                hn::CopySign((FloatVec(1) - Erfc(Abs(x))).raw, x.raw));
}

// Highway's sine and cosine hold only up to a limit. Lanes beyond it get `exact`, one by one.
template <typename Quick>
HWY_INLINE FloatVec Periodic(FloatVec x, const Quick& quick, float (*exact)(float)) {
  constexpr float kReach = 39000;
  const FloatMask within = Abs(x) <= FloatVec(kReach);
  const FloatVec result = quick(Select(within, x, FloatVec(0)));
  if (HWY_LIKELY(hn::AllTrue(FloatTag(), within.raw))) return result;
  float lanes[kFloatLanes];
  Store(x, lanes);
  for (float& lane : lanes) lane = exact(lane);
  return Select(within, result, Load(lanes));
}

inline FloatVec Sin(FloatVec x) {
  const auto quick = [](FloatVec v) HWY_ATTR { return FloatVec(hn::Sin(FloatTag(), v.raw)); };
  return Periodic(x, quick, sinf);
}

inline FloatVec Cos(FloatVec x) {
  const auto quick = [](FloatVec v) HWY_ATTR { return FloatVec(hn::Cos(FloatTag(), v.raw)); };
  return Periodic(x, quick, cosf);
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
