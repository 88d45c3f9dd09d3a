#pragma once

#include <cstdint>

#include "tally/nn/block.h"

namespace tally::nn {

// Replaces each token, an int64 or int32 in [0, vocabulary), by its row of the weight: [...] gives
// [..., width]. Any other token fails the result, so that reading it throws InvalidArgument.
class Embedding : public Block {
 public:
  Embedding(int64_t vocabulary, int64_t width, Initializer initializer = Normal());

  const Parameter& weight() const { return weight_; }  // [vocabulary, width].

 private:
  NDArray Forward(const NDArray& tokens) override;

  Parameter weight_;
};

}  // namespace tally::nn
