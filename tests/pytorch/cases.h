#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tally/tally.h"

namespace tally::testing {

// cases.py has PyTorch's side of each, under the same name.
struct TorchCase {
  std::string name;
  std::string optimizer;  // A name that OptimizerCalled knows.
  std::shared_ptr<nn::Block> block;
  std::vector<NDArray> inputs;
};

// New blocks, not yet initialized, with random inputs.
std::vector<TorchCase> TorchCases(const Device& device);

}  // namespace tally::testing
