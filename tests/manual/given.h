// What the manual's snippets use without making it.
#pragma once

#include <tally/tally.h>

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iostream>

#include "distributed/data_parallel.h"

namespace given {

using namespace tally;

extern Runtime runtime;
extern Device device, cpu;
extern nn::Sequential net;
extern nn::Adam optimizer;
extern nn::Lstm lstm;
extern io::Batches<2> batches;
extern std::filesystem::path path;
extern int64_t step, epoch, epochs, filled;
extern NDArray x, y, logits, labels, weight, bias, class_weights;
extern NDArray first_part, second_part, replay_states, slots, new_states;

void Train(Runtime& runtime, int64_t batch);
void TrainOneEpoch();

}  // namespace given
