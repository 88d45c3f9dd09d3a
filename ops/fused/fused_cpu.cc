#include <algorithm>
#include <array>
#include <cstddef>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/fused/fused_op.h"

namespace tally::internal {
namespace {

template <typename To, typename From>
void ConvertTile(const From* from, int64_t size, To* to) {
  std::transform(from, from + size, to, [](From value) { return Convert<To>(value); });
}

}  // namespace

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
          ConvertTile(static_cast<const T*>(run.inputs[value]) + done, size, scratch[value]);
        });
        values[value] = scratch[value];
      }
      ++value;
    }
    bool stored = false;
    for (const auto& [formula, number, operands] : stages_) {
      float* result = scratch[value];
      if (formula != kConstant) {
        stored = value == last && result_type_ == DType::kFloat32;
        if (stored) result = static_cast<float*>(run.output) + done;
        ContiguousRun tile{.size = size, .output = result};
        for (size_t i = 0; i < operands.size(); ++i) tile.inputs[i] = values[operands[i]];
        KernelOf(formula)(number, tile);
      } else if (done == 0) {
        std::fill_n(result, size, static_cast<float>(number));
      }
      values[value++] = result;
    }
    if (stored) continue;
    VisitDType(result_type_, [&]<typename T>() {
      ConvertTile(values[last], size, static_cast<T*>(run.output) + done);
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
