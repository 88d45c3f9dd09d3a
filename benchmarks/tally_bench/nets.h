// The nets of the workloads, as benchmarks/libtorch defines them.
#pragma once

#include <tally/tally.h>

namespace tally::bench {

nn::Sequential GluonMlp();
nn::Sequential MnistMlp();
nn::Sequential WideMlp();
nn::Sequential LeNet();
nn::Sequential ResNet8();

// These two take tokens of rank two, and give a row of 256 scores for each.
nn::Sequential LstmNet();
nn::Sequential TransformerNet();

}  // namespace tally::bench
