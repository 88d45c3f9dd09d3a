// One kernel serves every chain of formulas: it looks each stage up by number. All threads take the
// same branches, and that costs little beside the memory traffic that fusing saves.

#include <algorithm>
#include <array>
#include <type_traits>

#include "tally/backend/cuda/map.cuh"
#include "tally/graph/fused_op.h"
#include "tally/imperative/basic_ops.h"
#include "tally/ops/formulas.h"

namespace tally::internal {
namespace {

struct FusedStage {
  int formula;
  int operands[FusedOp::kMaxInputs];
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

  template <typename... Inputs>
  __device__ float operator()(Inputs... inputs) const {
    float values[FusedOp::kMaxInputs + FusedOp::kMaxStages] = {inputs...};
    for (int i = 0; i < count; ++i) {
      float& result = values[FusedOp::kMaxInputs + i];
      int number = 0;
      static_cast<void>(
          ((number++ == stages[i].formula &&
            (result = RunStage<Formulas>(stages[i], values,
                                         std::make_integer_sequence<int, Formulas::kInputs>()),
             true)) ||
           ...));
    }
    return values[FusedOp::kMaxInputs + count - 1];
  }

  int count;
  FusedStage stages[FusedOp::kMaxStages];
};

#define TALLY_AFTER_COMMA(Formula) , Formula
using AnyChain = FormulaChain<AddFormula TALLY_FOR_EACH_FORMULA(TALLY_AFTER_COMMA)>;

}  // namespace

void FusedOp::Run(const CudaCall& call) const {
  AnyChain chain{};
  for (const Stage& stage : stages_) {
    FusedStage& added = chain.stages[chain.count++];
    added.formula = AnyChain::NumberOf(stage.op->formula()->name);
    added.number = stage.op->formula()->number;
    std::copy(stage.operands.begin(), stage.operands.end(), added.operands);
  }
  if (call.inputs.size() == 1) return MapElements<float, float, 1>(call, chain);
  if (call.inputs.size() == 2) return MapElements<float, float, 2>(call, chain);
  MapElements<float, float, kMaxInputs>(call, chain);
}

}  // namespace tally::internal
