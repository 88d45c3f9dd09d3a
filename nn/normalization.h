#pragma once

#include "tally/nn/block.h"
#include "tally/ops/batch_norm.h"

namespace tally::nn {

using tally::BatchNormOptions;

// ApplyBatchNorm over axis 1, whose size the first call fixes. The weight and the running variance
// start at one, and the others at zero. Frozen, it behaves as it does outside training.
class BatchNorm : public Block {
 public:
  explicit BatchNorm(BatchNormOptions options = {});

  const Parameter& running_mean() const { return running_mean_; }
  const Parameter& running_variance() const { return running_variance_; }

 private:
  NDArray Forward(const NDArray& x) override;
  void Materialize(const NDArray& x) const;

  BatchNormOptions options_;
  Parameter weight_;
  Parameter bias_;
  Parameter running_mean_;
  Parameter running_variance_;
};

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
