#pragma once

#include "tally/nn/block.h"

namespace tally::nn {

struct LayerNormOptions {
  int axes = 1;  // How many, counted from the last.
  double epsilon = 1e-5;
};

// ApplyLayerNorm over the last axes, whose sizes the first call fixes. The weight starts at one,
// and the bias at zero.
class LayerNorm : public Block {
 public:
  explicit LayerNorm(LayerNormOptions options = {});

 private:
  NDArray Forward(const NDArray& x) override;

  LayerNormOptions options_;
  Parameter weight_;
  Parameter bias_;
};

}  // namespace tally::nn
