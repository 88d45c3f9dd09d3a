// Files of weights, and checkpoints, as arrays on the host.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tally/nn/block.h"
#include "tally/nn/core/assign.h"

namespace tally::internal {

using HostArrays = std::map<std::string, HostArray>;

// A block's parameters and state, under PyTorch's keys.
HostArrays WeightsOf(const nn::Block& block);

// What keeps `weights` from being loaded into `block`, in words.
std::vector<std::string> WeightFaults(const nn::Block& block, const HostArrays& weights);

// For weights without faults.
void PrepareWeights(const nn::Block& block, const HostArrays& weights,
                    Materialization& materialization, PendingWrites& writes);

// Each tracked thing's arrays, under its name.
using CheckpointParts = std::map<std::string, HostArrays>;

// A safetensors file with the keys "name/key", and a version and a checksum in its metadata.
void WriteCheckpoint(const std::filesystem::path& path, CheckpointParts parts);
CheckpointParts ReadCheckpoint(const std::filesystem::path& path);

}  // namespace tally::internal
