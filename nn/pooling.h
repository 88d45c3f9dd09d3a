// Layers that resize or reshape sequences and images. None has parameters.
#pragma once

#include <cstdint>

#include "tally/nn/block.h"
#include "tally/ops/pool.h"

namespace tally::nn {

using tally::PoolOptions;

}  // namespace tally::nn

namespace tally::internal {

// What the next four share. They differ in the function that they call, and in the inputs that they
// take: [batch, channels, length] for 1d, and [batch, channels, height, width] for 2d.
class PoolLayer : public nn::Block {
 protected:
  using Function = decltype(&MaxPool);
  PoolLayer(const char* kind, Function function, int rank, Size2d kernel,
            const PoolOptions& options);

 private:
  NDArray Forward(const NDArray& x) override;

  const char* kind_;
  Function function_;
  int rank_;
  Size2d kernel_;
  PoolOptions options_;
};

}  // namespace tally::internal

namespace tally::nn {

class MaxPool1d : public internal::PoolLayer {
 public:
  explicit MaxPool1d(int64_t kernel, const PoolOptions& options = {})
      : PoolLayer("maxpool", MaxPool, 3, kernel, options) {}
};

class MaxPool2d : public internal::PoolLayer {
 public:
  explicit MaxPool2d(Size2d kernel, const PoolOptions& options = {})
      : PoolLayer("maxpool", MaxPool, 4, kernel, options) {}
};

class AvgPool1d : public internal::PoolLayer {
 public:
  explicit AvgPool1d(int64_t kernel, const PoolOptions& options = {})
      : PoolLayer("avgpool", AveragePool, 3, kernel, options) {}
};

class AvgPool2d : public internal::PoolLayer {
 public:
  explicit AvgPool2d(Size2d kernel, const PoolOptions& options = {})
      : PoolLayer("avgpool", AveragePool, 4, kernel, options) {}
};

// These two leave each channel's sizes at one; follow them with Flatten.
class GlobalMaxPool : public Block {
 public:
  GlobalMaxPool() : Block("globalmaxpool") {}

 private:
  NDArray Forward(const NDArray& x) override;
};

class GlobalAvgPool : public Block {
 public:
  GlobalAvgPool() : Block("globalavgpool") {}

 private:
  NDArray Forward(const NDArray& x) override;
};

// Repeats each element `factor` times along the height and the width.
class Upsample : public Block {
 public:
  explicit Upsample(Size2d factor);

 private:
  NDArray Forward(const NDArray& x) override;

  Size2d factor_;
};

// [batch, ...] to [batch, features], in the order of the indices, however the input lies in memory.
class Flatten : public Block {
 public:
  Flatten() : Block("flatten") {}

 private:
  NDArray Forward(const NDArray& x) override;
};

}  // namespace tally::nn
