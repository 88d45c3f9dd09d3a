// Highway includes this once for each target.
#if defined(TALLY_MAP_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_MAP_FLOATS_INL_H_
#undef TALLY_MAP_FLOATS_INL_H_
#else
#define TALLY_MAP_FLOATS_INL_H_
#endif

#include <cstdint>
#include <utility>

#include "tally/backend/cpu/simd/simd_math-inl.h"
#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/builtin/elementwise.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

template <typename Formula, int... kInput>
HWY_INLINE void MapVectors(const Formula& formula, const ContiguousRun& run,
                           std::integer_sequence<int, kInput...>) {
  const float* const inputs[] = {static_cast<const float*>(run.inputs[kInput])...};
  auto* const output = static_cast<float*>(run.output);
  ForEachVector(run.size, [&](int64_t i, int64_t count) HWY_ATTR {
    Store(formula(Load(inputs[kInput] + i, count)...), output + i, count);
  });
}

// `formula` is a copy that no store can alias, so its constants stay in registers.
template <typename Formula>
HWY_FLATTEN void MapFloats(Formula formula, const ContiguousRun& run) {
  MapVectors(formula, run, std::make_integer_sequence<int, kInputsOf<Formula>>());
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
