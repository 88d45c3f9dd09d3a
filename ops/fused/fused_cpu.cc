#include <algorithm>
#include <array>
#include <cstddef>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/builtin/convert_cpu.h"
#include "tally/ops/fused/fused_op.h"

namespace tally::internal {

// Each stage's own kernel runs on a tile at a time. Float32 arrays are read and written in place.
void Chain::Map(const ContiguousRun& run) const {
  constexpr int64_t kTile = 1024;
  alignas(kCpuAlignment) float scratch[kMaxInputs + kMaxStages][kTile];
  std::array<const float*, kMaxInputs + kMaxStages> values;
  const int last = inputs() + static_cast<int>(stages_.size()) - 1;
  for (int64_t done = 0; done < run.size; done += kTile) {
    const int64_t size = std::min(kTile, run.size - done);
    int value = 0;
    for (const DType dtype : input_types_) {
      if (dtype == DType::kFloat32) {
        values[value] = static_cast<const float*>(run.inputs[value]) + done;
      } else {
        VisitDType(dtype, [&]<typename T>() {
          ConvertRun(static_cast<const T*>(run.inputs[value]) + done, size, scratch[value]);
        });
        values[value] = scratch[value];
      }
      ++value;
    }
    bool stored = false;
    for (const auto& [formula, number, operands, rounded] : stages_) {
      stored = value == last && result_type_ == DType::kFloat32 && formula != kConstant;
      float* const result = stored ? static_cast<float*>(run.output) + done : scratch[value];
      values[value] = formula == kCopy ? values[operands.front()] : result;
      if (formula >= 0) {
        ContiguousRun tile{.size = size, .output = result};
        for (size_t i = 0; i < operands.size(); ++i) tile.inputs[i] = values[operands[i]];
        KernelOf(formula, IsBFloat16(operands.back()))(number, tile);
      } else if (formula == kConstant && done == 0) {
        std::fill_n(result, size, static_cast<float>(number));
      }
      // A store to bfloat16 rounds by itself.
      if (rounded && (value != last || result_type_ != DType::kBFloat16)) {
        RoundFloats(values[value], size, result);
        values[value] = result;
      }
      ++value;
    }
    if (stored) continue;
    VisitDType(result_type_, [&]<typename T>() {
      ConvertRun(values[last], size, static_cast<T*>(run.output) + done);
    });
  }
}

void Epilogue::Apply(const LoopRows& elements) const {
  if (empty()) return;
  ForEachRun(*nest, std::span(operands).first(1 + chain->inputs()), elements,
             [&](const ContiguousRun& run) { chain->Map(run); });
}

void ChainOp::Launch(const CpuCall& call) const {
  ForEachRun(call, [&](const ContiguousRun& run) { chain_.Map(run); });
}

void EpilogueOp::Launch(const CpuCall& call) const { Produce(call); }

}  // namespace tally::internal
