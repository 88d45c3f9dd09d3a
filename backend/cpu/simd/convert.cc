#include "tally/backend/cpu/simd/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/backend/cpu/simd/convert.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

HWY_FLATTEN void WidenVectors(const BFloat16* from, int64_t size, float* to) {
  ForEachVector(size, [=](int64_t i, int64_t count)
                          HWY_ATTR { Store(Load(from + i, count), to + i, count); });
}

// Two vectors fill one of halves, and a NaN is looked for once in the whole run. That takes a third
// fewer instructions than Store, which does the rest, or else the whole run again.
HWY_FLATTEN void NarrowVectors(const float* from, int64_t size, BFloat16* to) {
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Repartition<uint16_t, FloatTag> halves;
  FloatVec sum(0);
  for (; done + 2 * kFloatLanes <= size; done += 2 * kFloatLanes) {
    const FloatVec low = Load(from + done);
    const FloatVec high = Load(from + done + kFloatLanes);
    sum = sum + (low + high);
    hn::StoreU(hn::ConcatOdd(halves, hn::BitCast(halves, RoundedInUpperHalf(high)),
                             hn::BitCast(halves, RoundedInUpperHalf(low))),
               halves, &to[done].bits);
  }
  if (!hn::AllFalse(FloatTag(), IsNan(sum).raw)) done = 0;
#endif
  ForEachVector(size - done, [=](int64_t i, int64_t count) HWY_ATTR {
    Store(Load(from + done + i, count), to + done + i, count);
  });
}

HWY_FLATTEN void RoundVectors(const float* from, int64_t size, float* to) {
  ForEachVector(size, [=](int64_t i, int64_t count) HWY_ATTR {
    Store(RoundedToBFloat16(Load(from + i, count)), to + i, count);
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(WidenVectors);
HWY_EXPORT(NarrowVectors);
HWY_EXPORT(RoundVectors);

void WidenFloats(const BFloat16* from, int64_t size, float* to) {
  HWY_DYNAMIC_DISPATCH(WidenVectors)(from, size, to);
}

void NarrowFloats(const float* from, int64_t size, BFloat16* to) {
  HWY_DYNAMIC_DISPATCH(NarrowVectors)(from, size, to);
}

void RoundFloats(const float* from, int64_t size, float* to) {
  HWY_DYNAMIC_DISPATCH(RoundVectors)(from, size, to);
}

}  // namespace tally::internal
#endif
