// Files of weights, and checkpoints.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tally/io/loading.h"
#include "tally/io/saving.h"
#include "tally/nn/block.h"
#include "tally/nn/core/assign.h"

namespace tally::internal {

// Adds a block's parameters and state, under `prefix` and PyTorch's keys.
void AddWeights(const nn::Block& block, const std::string& prefix, PendingSave& save);

// Has each floating array read in the type of the parameter with its key.
void MatchTypes(StoredArrays& weights, const nn::Block& block);

// What keeps `weights` from being loaded into `block`, in words. A dry run compares no values.
std::vector<std::string> WeightFaults(const nn::Block& block, const StoredArrays& weights,
                                      bool dry);

// For weights without faults.
void PrepareWeights(const nn::Block& block, const StoredArrays& weights,
                    Materialization& materialization, PendingWrites& writes);

// Each tracked thing's arrays, under its name.
using CheckpointParts = std::map<std::string, StoredArrays>;

// A safetensors file with the keys "name/key", and a version and a checksum in its metadata. A dry
// run does not verify the checksum.
void WriteCheckpoint(const std::filesystem::path& path, PendingSave& save);
CheckpointParts OpenCheckpoint(const std::filesystem::path& path, const RuntimeState& runtime);

}  // namespace tally::internal
