#include "tally/ndarray/largest_batch.h"

#include <algorithm>
#include <numeric>

#include "tally/base/message.h"

namespace tally {

int64_t LargestBatch(RuntimeOptions options,
                     const std::function<void(Runtime&, int64_t batch)>& program, int64_t at_most) {
  if (options.memory_budget == 0)
    internal::Reject("LargestBatch: the options have no memory_budget");
  if (!program) internal::Reject("LargestBatch: there is no program");
  if (at_most < 1)
    internal::Reject("LargestBatch: at_most is ", at_most, ", but must be at least 1");
  options.dry_run = true;
  const auto fits = [&](int64_t batch) {
    Runtime runtime(options);
    try {
      program(runtime, batch);
    } catch (const OutOfMemory&) {
      return false;
    } catch (const InvalidArgument& error) {
      internal::Reject("LargestBatch, trying a batch of ", batch, ": ", error.what());
    }
    return true;
  };
  int64_t fitting = 0;
  int64_t too_large = 1;
  for (; fits(too_large); too_large = std::min(2 * too_large, at_most)) {
    fitting = too_large;
    if (fitting == at_most) return fitting;
    // Any program that keeps a byte for each example has failed by now.
    if (static_cast<uint64_t>(fitting) > options.memory_budget || fitting > int64_t{1} << 61) {
      internal::Reject("LargestBatch: a batch of ", fitting,
                       " fits, so the program's memory does not grow with the batch");
    }
  }
  while (too_large - fitting > 1) {
    const int64_t batch = std::midpoint(fitting, too_large);
    (fits(batch) ? fitting : too_large) = batch;
  }
  return fitting;
}

}  // namespace tally
