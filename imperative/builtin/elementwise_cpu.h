// The CPU kernel of every elementwise operator. A formula gets it by a line in
// ops/elementwise/formulas.h.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/backend/formula.h"
#include "tally/imperative/builtin/elementwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/imperative/builtin/map_floats-inl.h"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/imperative/builtin/map_floats-inl.h"

namespace tally::internal {

// HWY_DYNAMIC_DISPATCH, which cannot take a template.
template <typename Formula>
auto MapFloatsForThisProcessor() {
  using Map = void (*)(Formula, const ContiguousRun&);
  static constexpr Map kByTarget[] = {nullptr, HWY_CHOOSE_TARGET_LIST(MapFloats<Formula>),
                                      HWY_CHOOSE_FALLBACK(MapFloats<Formula>)};
  hwy::ChosenTarget& chosen = hwy::GetChosenTarget();
  if (!chosen.IsInitialized()) chosen.Update(hwy::SupportedTargets());
  return kByTarget[chosen.GetIndex()];
}

template <typename T, typename Formula, int... kInput>
void MapScalars(Formula formula, const ContiguousRun& run, std::integer_sequence<int, kInput...>) {
  using V = std::conditional_t<std::integral<T>, Wrapping<T>, T>;
  const T* const inputs[] = {static_cast<const T*>(run.inputs[kInput])...};
  auto* const output = static_cast<T*>(run.output);
  for (int64_t i = 0, size = run.size; i < size; ++i) {
    output[i] = static_cast<T>(formula(V(inputs[kInput][i])...));
  }
}

template <typename Formula>
void Elementwise<Formula>::Run(const CpuCall& call) const {
  VisitWidened(call.outputs[0].dtype, [&]<typename T>() {
    if constexpr (std::same_as<T, float>) {
      const auto map = MapFloatsForThisProcessor<Formula>();
      ForEachRun(call, [&](const ContiguousRun& run) { map(formula_, run); });
    } else if constexpr (TakesType<Formula, T>()) {
      ForEachRun(call, [&](const ContiguousRun& run) {
        MapScalars<T>(formula_, run, std::make_integer_sequence<int, kInputsOf<Formula>>());
      });
    }
  });
}

}  // namespace tally::internal
