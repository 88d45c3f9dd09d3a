#pragma once

#include <cstdint>
#include <functional>

namespace tally::nn {

// The learning rate for a step or an epoch, counted from 0. It has no state, so a resumed run needs
// only its count: `optimizer.set_learning_rate(schedule(step))`.
using Schedule = std::function<double(int64_t step)>;

// `rate`, multiplied by `factor` after every `period` steps.
Schedule StepDecay(double rate, int64_t period, double factor = 0.1);

// From `rate` to `final_rate` in `steps` steps, along a line or half a cosine. Then it stays there.
Schedule LinearDecay(double rate, int64_t steps, double final_rate = 0);
Schedule CosineDecay(double rate, int64_t steps, double final_rate = 0);

// Rises in `steps` equal steps to the first rate of `then`, which starts afterwards.
Schedule Warmup(int64_t steps, Schedule then);

}  // namespace tally::nn
