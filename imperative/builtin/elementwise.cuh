// The CUDA kernel of every elementwise operator. A formula gets it by a line in
// ops/elementwise/formulas.h.
#pragma once

#include <concepts>
#include <type_traits>

#include "tally/backend/cuda/map.cuh"
#include "tally/backend/formula.h"
#include "tally/imperative/builtin/elementwise.h"

namespace tally::internal {

template <typename Formula, typename T>
struct FormulaOn {
  using V = std::conditional_t<std::integral<T>, Wrapping<T>, T>;

  template <typename... Values>
  __device__ T operator()(Values... values) const {
    return static_cast<T>(formula(V(values)...));
  }

  Formula formula;
};

template <typename Formula>
void Elementwise<Formula>::Run(const CudaCall& call) const {
  constexpr int kInputs = kInputsOf<Formula>;  // Inside the lambda, nvcc finds no constant.
  VisitWidened(call.outputs[0].dtype, [&]<typename T>() {
    if constexpr (TakesType<Formula, T>()) {
      MapElements<T, T, kInputs>(call, FormulaOn<Formula, T>{formula_});
    }
  });
}

}  // namespace tally::internal
