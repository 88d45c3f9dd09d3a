#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tally/nn/layers.h"

namespace tally::nn {

struct MultiHeadAttentionOptions {
  bool causal = false;  // Query i sees only the keys up to i.
  double dropout = 0;   // Of the attention weights, while training.
};

// Attention between learned projections of arrays that are [batch, length, width]. It takes {x} for
// self-attention, {queries, memory}, or {queries, keys, values}. Each may be followed by a padding
// mask, bool [batch, keys], that is true for the keys to ignore.
class MultiHeadAttention : public Block {
 public:
  MultiHeadAttention(int64_t width, int64_t heads, MultiHeadAttentionOptions options = {});

 private:
  std::vector<NDArray> ForwardMany(std::span<const NDArray> inputs) override;

  int64_t width_;
  int64_t heads_;
  MultiHeadAttentionOptions options_;
  Parameter weight_;
  Parameter bias_;
  Dense* output_;
};

struct TransformerLayerOptions {
  int64_t feedforward = 2048;  // The width between the two dense layers.
  double dropout = 0.1;
  Act activation = Act::kRelu;
  bool norm_first = false;  // Normalizes what enters each branch, and not the sum that leaves it.
  bool causal = false;
  double epsilon = 1e-5;  // Of the normalization.
};

// Self-attention and then two dense layers, each as a residual branch with layer normalization. It
// takes {x}, which is [batch, length, width], or {x, padding}, as MultiHeadAttention does.
class TransformerLayer : public Block {
 public:
  TransformerLayer(int64_t width, int64_t heads, TransformerLayerOptions options = {});

 private:
  std::vector<NDArray> ForwardMany(std::span<const NDArray> inputs) override;

  int64_t width_;
  TransformerLayerOptions options_;
  Block* attention_;
  Block* widen_;
  Block* narrow_;
  Block* attention_norm_;
  Block* dense_norm_;
};

}  // namespace tally::nn
