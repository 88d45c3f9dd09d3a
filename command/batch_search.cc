#include "command/batch_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tally/base/error.h"

namespace tally::command {

LargestBatchFound SearchBatches(const BatchSearch& search) {
  constexpr int64_t kMostBatch = int64_t{1} << 48;
  constexpr int kGuessesOnTheLine = 4;
  const auto budget = static_cast<double>(search.budget);
  int64_t fitting = search.least - 1;
  int64_t too_large = std::min(search.most, kMostBatch) + 1;
  std::string refusal;

  // The line goes through the last need.
  int64_t last = search.known_batch;
  auto need = static_cast<double>(search.known_need);
  double slope = (need - static_cast<double>(search.fixed_bytes)) / static_cast<double>(last);
  bool fitted = need <= budget;
  (fitted ? fitting : too_large) = last;

  int64_t stride = 0;
  for (int guesses = 0; too_large - fitting > 1; ++guesses) {
    const double aim = static_cast<double>(last) + (budget - need) / std::max(slope, 1.0);
    auto batch = static_cast<int64_t>(
        std::clamp(aim, static_cast<double>(fitting + 1), static_cast<double>(too_large - 1)));
    // Needs rise in stairs, and with `fit` also scatter, so the line only gets near. From there the
    // search strides ever further until it has passed the limit, and then bisects.
    if (guesses >= kGuessesOnTheLine) {
      stride = std::min(std::max(4 * stride, 1 + last / 256), kMostBatch);
      const int64_t middle = std::midpoint(fitting, too_large);
      batch = fitted ? std::min(std::max(batch, fitting + stride), middle)
                     : std::max(std::min(batch, too_large - stride), middle);
    }
    try {
      const auto found = static_cast<double>(search.need(batch));
      // Between near neighbours, the slope is mostly rounding.
      if (std::abs(batch - last) > last / 16)
        slope = (found - need) / static_cast<double>(batch - last);
      last = batch;
      need = found;
      fitted = need <= budget;
      if (!fitted) refusal.clear();
    } catch (const InvalidArgument& error) {
      fitted = false;
      refusal = error.what();
    }
    (fitted ? fitting : too_large) = batch;
  }
  if (fitting < search.least) return {};
  return {fitting, refusal};
}

}  // namespace tally::command
