// Lets one kernel state its matrix products for float32, float64 and mixed precision.
#pragma once

#include <algorithm>
#include <concepts>
#include <type_traits>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/gemm/gemm.h"
#include "tally/backend/cpu/gemm/mixed_gemm.h"

namespace tally::internal {

template <typename Stored>
using ProblemFor =
    std::conditional_t<std::same_as<Stored, BFloat16>, MixedProblem, GemmProblem<Stored>>;

// Calls `visit.operator()<Problem>()` with the kind of product that serves the call's operands.
template <typename Visitor>
void VisitProblem(const KernelArgs& args, const Visitor& visit) {
  const auto is_narrow = [](const TensorView& view) { return view.dtype == DType::kBFloat16; };
  if (std::ranges::any_of(args.inputs, is_narrow) || is_narrow(args.outputs[0])) {
    return visit.template operator()<MixedProblem>();
  }
  VisitFloating(args.outputs[0].dtype,
                [&]<typename T>() { visit.template operator()<GemmProblem<T>>(); });
}

// The first element of `view`, as a Problem points to it.
template <typename Problem>
decltype(Problem::c) ElementsOf(const TensorView& view) {
  if constexpr (std::same_as<Problem, MixedProblem>) {
    return ElementsAt(view.data, view.dtype);
  } else {
    return static_cast<decltype(Problem::c)>(view.data);
  }
}

// A call is narrow if its first input is bfloat16. It then rounds any float32 factor.
template <typename Problem>
void SetRounding(const KernelArgs& args, Problem& problem) {
  if constexpr (std::same_as<Problem, MixedProblem>) {
    problem.rounds = args.inputs[0].dtype == DType::kBFloat16;
  }
}

}  // namespace tally::internal
