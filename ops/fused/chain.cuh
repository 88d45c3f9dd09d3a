// One function serves every chain of formulas: it looks each stage up by number. All threads take
// the same branches, and that costs little beside the memory traffic that fusing saves.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>

#include "tally/backend/cuda/quad.cuh"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/elementwise/formulas.h"
#include "tally/ops/fused/epilogue.h"

namespace tally::internal {

struct FusedStage {
  int formula;
  int operands[Chain::kMaxInputs];
  double number;
};

template <typename Formula, int... kInput>
__device__ float RunStage(const FusedStage& stage, const float* values,
                          std::integer_sequence<int, kInput...>) {
  Formula formula{};
  if constexpr (!std::is_empty_v<Formula>) formula.number = stage.number;
  return formula(values[stage.operands[kInput]]...);
}

template <typename... Formulas>
struct FormulaChain {
  static int NumberOf(std::string_view name) {
    const std::array names = {Formulas::kName...};
    return static_cast<int>(std::find(names.begin(), names.end(), name) - names.begin());
  }

  FormulaChain() = default;
  explicit FormulaChain(const Chain& chain) {
    for (const Chain::Stage& stage : chain.stages()) {
      FusedStage& added = stages[count++];
      added.formula = NumberOf(stage.formula.name);
      added.number = stage.formula.number;
      std::copy(stage.operands.begin(), stage.operands.end(), added.operands);
    }
  }

  template <typename... Inputs>
  __device__ float operator()(Inputs... inputs) const {
    float values[Chain::kMaxInputs + Chain::kMaxStages] = {inputs...};
    for (int i = 0; i < count; ++i) {
      float& result = values[Chain::kMaxInputs + i];
      int number = 0;
      static_cast<void>(
          ((number++ == stages[i].formula &&
            (result = RunStage<Formulas>(stages[i], values,
                                         std::make_integer_sequence<int, kInputsOf<Formulas>>()),
             true)) ||
           ...));
    }
    return values[Chain::kMaxInputs + count - 1];
  }

  int count = 0;
  FusedStage stages[Chain::kMaxStages]{};
};

#define TALLY_AFTER_COMMA(Formula) , Formula
using AnyChain = FormulaChain<AddFormula TALLY_FOR_EACH_FORMULA(TALLY_AFTER_COMMA)>;

// How a kernel stores its output. It takes one of these two as an argument, by WithStore.
template <typename T>
struct PlainStore {
  __device__ void operator()(const Quad<T>& values, int64_t first, int64_t left) const {
    StoreQuad(values, output + first, left);
  }

  T* output;
};

struct EpilogueStore {
  EpilogueStore(float* output, const Epilogue& epilogue)
      : chain(*epilogue.chain), output(output), result(epilogue.result) {
    std::copy(epilogue.inputs.begin(), epilogue.inputs.end(), inputs);
  }

  __device__ void operator()(const Quad<float>& values, int64_t first, int64_t left) const {
    static_assert(Chain::kMaxInputs == 3);
    const auto load = [&](const float* input) {
      return input == output || input == nullptr ? values : LoadQuad(input + first, left);
    };
    const Quad<float> a = load(inputs[0]);
    const Quad<float> b = load(inputs[1]);
    const Quad<float> c = load(inputs[2]);
    Quad<float> results;
    for (int i = 0; i < kQuadSize; ++i) results[i] = chain(a[i], b[i], c[i]);
    if (output != result) StoreQuad(values, output + first, left);
    StoreQuad(results, result + first, left);
  }

  AnyChain chain;
  const float* inputs[Chain::kMaxInputs]{};
  float* output;
  float* result;
};

template <typename T, typename Launch>
void WithStore(T* output, const Epilogue& epilogue, const Launch& launch) {
  if constexpr (std::is_same_v<T, float>) {
    if (!epilogue.empty()) return launch(EpilogueStore(output, epilogue));
  }
  launch(PlainStore<T>{output});
}

}  // namespace tally::internal
