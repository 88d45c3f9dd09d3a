#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tally/exported/model.h"
#include "tally/nn/core/block_tree.h"

namespace tally::internal::exported {

// The blocks that stand for a model's modules, with its tensors as their parameters and state.
struct ModuleTree {
  // Adds them below `root`, and takes the tensors' files from `model`. Throws InvalidArgument if
  // two have one name.
  ModuleTree(BlockState& root, Model& model);

  BlockState& BlockAt(std::string_view path);  // Adds it if need be.

  BlockState& root;
  std::map<std::string, nn::Block*, std::less<>> blocks;  // By path.

  // For each of the model's tensors.
  std::vector<nn::Parameter> parameters;
  std::vector<const BlockState*> owners;
};

}  // namespace tally::internal::exported
