#include "tally/graph/fused_op.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/elementwise.h"

namespace tally::internal {

FusedOp::FusedOp(std::vector<Stage> stages) : stages_(std::move(stages)) {
  for (const Stage& stage : stages_)
    name_.append(name_.empty() ? "" : "+").append(stage.op->name());
}

Specs FusedOp::Infer(InputSpecs inputs) const { return InferElementwise(inputs, Types::kFloating); }

// Each stage's own kernel runs on a tile at a time.
void FusedOp::Launch(const CpuCall& call) const {
  constexpr int64_t kTile = 1024;
  ForEachStretch(call, [&](const Stretch& stretch) {
    alignas(kCpuAlignment) float scratch[kMaxStages - 1][kTile];
    std::array<void*, kMaxInputs + kMaxStages> places{};
    std::array<TensorView, kMaxInputs + 1> views;  // A stage's output, then its inputs.
    for (int64_t done = 0; done < stretch.size; done += kTile) {
      const int64_t size = std::min(kTile, stretch.size - done);
      if (done == 0 || size < kTile) views.fill({TensorSpec::RowMajor(DType::kFloat32, {size})});
      for (size_t i = 0; i < call.inputs.size(); ++i) {
        places[i] = const_cast<float*>(static_cast<const float*>(stretch.inputs[i])) + done;
      }
      for (size_t i = 0; i < stages_.size(); ++i) {
        const auto& [op, operands] = stages_[i];
        views[0].data = places[kMaxInputs + i] =
            i + 1 < stages_.size() ? scratch[i] : static_cast<float*>(stretch.output) + done;
        for (size_t j = 0; j < operands.size(); ++j) views[1 + j].data = places[operands[j]];
        op->Launch(CpuCall{{.inputs = std::span(views).subspan(1, operands.size()),
                            .outputs = std::span(views).first(1)},
                           call.parallel});
      }
    }
  });
}

void FusedOp::Launch([[maybe_unused]] const CudaCall& call) const {
  if constexpr (kWithCuda) Run(call);
}

}  // namespace tally::internal
