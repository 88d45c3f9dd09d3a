#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace tally::command {

struct BatchSearch {
  std::function<size_t(int64_t batch)> need;  // It throws InvalidArgument to refuse a batch.
  size_t budget = 0;
  int64_t least = 1;
  int64_t most = 1;

  // Where to begin: a batch, its need, and about how much of that is fixed.
  int64_t known_batch = 1;
  size_t known_need = 0;
  size_t fixed_bytes = 0;
};

struct LargestBatchFound {
  int64_t batch = 0;    // 0 if none fits.
  std::string refusal;  // Why the next one is refused, if it is not for its memory.
};

// As LargestBatch, a batch that fits where the next does not. That knows only whether a batch fits,
// and bisects. This follows the line through the needs, which takes a few calls at any size.
LargestBatchFound SearchBatches(const BatchSearch& search);

}  // namespace tally::command
