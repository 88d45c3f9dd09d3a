#include "tally/ops/fused/chain.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tally::internal {

void Chain::Append(FormulaId formula, std::vector<int> operands) {
  stages_.push_back({formula, std::move(operands), KernelOf(formula.name)});
  name_.append(name_.empty() ? "" : "+").append(formula.name);
}

// Each stage's own kernel runs on a tile at a time.
void Chain::Map(const ContiguousRun& run) const {
  constexpr int64_t kTile = 1024;
  alignas(kCpuAlignment) float scratch[kMaxStages - 1][kTile];
  std::array<const void*, kMaxInputs + kMaxStages> places{};
  for (int64_t done = 0; done < run.size; done += kTile) {
    for (int i = 0; i < kMaxInputs && run.inputs[i] != nullptr; ++i) {
      places[i] = static_cast<const float*>(run.inputs[i]) + done;
    }
    for (size_t i = 0; i < stages_.size(); ++i) {
      const auto& [formula, operands, kernel] = stages_[i];
      ContiguousRun tile{
          .size = std::min(kTile, run.size - done),
          .output = i + 1 < stages_.size() ? scratch[i] : static_cast<float*>(run.output) + done};
      for (size_t j = 0; j < operands.size(); ++j) tile.inputs[j] = places[operands[j]];
      kernel(formula.number, tile);
      places[kMaxInputs + i] = tile.output;
    }
  }
}

}  // namespace tally::internal
