#pragma once

#include <cstdint>
#include <string>

namespace tally {

// How long the kernels of one node ran on one device, in seconds.
struct OperatorTime {
  std::string device;
  std::string scope;
  std::string name;
  std::string op;  // The operator, which for a backward node is not the one that it is named after.
  uint64_t count = 0;
  double total = 0;
  double min = 0;
  double max = 0;

  double mean() const { return total / static_cast<double>(count); }
};

}  // namespace tally
