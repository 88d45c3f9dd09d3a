// A block's parameters and state as a file's arrays, under PyTorch's keys.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tally/nn/block.h"
#include "tally/nn/core/assign.h"

namespace tally::internal {

using HostArrays = std::map<std::string, HostArray>;

HostArrays WeightsOf(const nn::Block& block);

// What keeps `weights` from being loaded into `block`, in words.
std::vector<std::string> WeightFaults(const nn::Block& block, const HostArrays& weights);

// For weights without faults.
void PrepareWeights(const nn::Block& block, const HostArrays& weights,
                    Materialization& materialization, PendingWrites& writes);

}  // namespace tally::internal
