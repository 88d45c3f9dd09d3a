// Gates and softmax weights need the exponential only where it cannot overflow and may be flushed
// to zero. That takes half the instructions of Exp, for about the same error. NaN stays NaN.

// Highway includes this once for each target.
#if defined(TALLY_DECAY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_DECAY_INL_H_
#undef TALLY_DECAY_INL_H_
#else
#define TALLY_DECAY_INL_H_
#endif

#include <cmath>
#include <numbers>

#include "tally/backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

inline FloatVec MulAdd(FloatVec a, FloatVec b, FloatVec c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

// exp(x) = power * (1 + excess), where the power is one of two, or zero.
struct SplitExponential {
  FloatVec power, excess;
};

inline SplitExponential SplitDecay(FloatVec x) {
  constexpr double kLn2High = 0.693359375;  // Few bits, so that its multiples are exact.
  const FloatVec bounded = Max(x, FloatVec(-88));
  // Adding this rounds to a whole number, and leaves that in the low bits as a float's exponent.
  const FloatVec rounder(0x1.8p23 + 127);
  const FloatVec shifted = MulAdd(bounded, FloatVec(std::numbers::log2e), rounder);
  const FloatVec whole = shifted - rounder;
  const FloatVec r = MulAdd(whole, FloatVec(kLn2High - std::numbers::ln2),
                            MulAdd(whole, FloatVec(-kLn2High), bounded));
  // A fit of (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
  const FloatVec square = r * r;
  const FloatVec high = MulAdd(square, FloatVec(0.00139412231),
                               MulAdd(r, FloatVec(0.00836683357), FloatVec(0.0416663515)));
  const FloatVec fit =
      MulAdd(square, high, MulAdd(r, FloatVec(0.166665406), FloatVec(0.500000005)));
  const auto bits = hn::BitCast(hn::RebindToUnsigned<FloatTag>(), shifted.raw);
  return {hn::BitCast(FloatTag(), hn::ShiftLeft<23>(bits)), MulAdd(square, fit, r)};
}

// exp(x), for x up to about 0.
inline FloatVec Decay(FloatVec x) {
  const SplitExponential split = SplitDecay(x);
  return MulAdd(split.power, split.excess, split.power);
}

inline double Decay(double x) { return std::exp(x); }

inline FloatVec SigmoidByDecay(FloatVec x) {
  const FloatVec one(1);
  const FloatVec decay = Decay(-Abs(x));
  return Select(x < FloatVec(0), decay, one) / (one + decay);
}

inline FloatVec TanhByDecay(FloatVec x) {
  const SplitExponential split = SplitDecay(Abs(x) * FloatVec(-2));
  const FloatVec less_one = MulAdd(split.power, split.excess, split.power - FloatVec(1));
  return hn::CopySign((less_one / (less_one + FloatVec(2))).raw, x.raw);
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
