#include "tally/ops/fused/epilogue.h"

#include <utility>

namespace tally::internal {

void Epilogue::Finish(int64_t first, int64_t width, int64_t rows, int64_t row_stride) const {
  if (empty()) return;
  if (width == row_stride) width *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t offset = first + row * row_stride;
    ContiguousRun run{.size = width, .output = result + offset};
    for (size_t i = 0; i < inputs.size() && inputs[i] != nullptr; ++i) {
      run.inputs[i] = inputs[i] + offset;
    }
    chain->Map(run);
  }
}

}  // namespace tally::internal
