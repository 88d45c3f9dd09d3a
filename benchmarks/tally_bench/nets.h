// The nets of the workloads, as benchmarks/libtorch defines them.
#pragma once

#include <tally/tally.h>

namespace tally::bench {

// Departures from a workload's usual sizes, to look for cliffs.
struct Sizes {
  int64_t Batch(int64_t usual) const { return batch > 0 ? batch : usual; }
  int64_t Width(int64_t usual) const { return odd_widths ? usual - 1 : usual; }

  int64_t batch = 0;
  bool odd_widths = false;  // Of the hidden layers.
};

nn::Sequential GluonMlp(Sizes sizes);
nn::Sequential MnistMlp(Sizes sizes);
nn::Sequential WideMlp(Sizes sizes);
nn::Sequential LeNet(Sizes sizes);
nn::Sequential ResNet8(Sizes sizes);

// These two take tokens of rank two, and give a row of 256 scores for each.
nn::Sequential LstmNet(Sizes sizes);
nn::Sequential TransformerNet(Sizes sizes);

}  // namespace tally::bench
