// How a GPU divides the sum of a loss.

#include "tally/backend/gpu_grid.h"
#include "tally/ops/loss/loss_op.h"

namespace tally::internal {

unsigned GpuLossParts(const TensorSpec& prediction) {
  constexpr int64_t kElementsPerPart = 4096;
  return BlocksFor(prediction.size(), kElementsPerPart);
}

size_t GpuLossWorkspaceBytes(const TensorSpec& prediction) {
  const unsigned parts = GpuLossParts(prediction);
  return parts > 1 ? parts * sizeof(double) : 0;
}

size_t CrossEntropyOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return form.per_row ? 0 : GpuLossWorkspaceBytes(inputs[0]);
}

}  // namespace tally::internal
