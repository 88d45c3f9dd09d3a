#pragma once

#include <cstdint>

#include "tally/ndarray/ndarray.h"

namespace tally {

struct AttentionOptions {
  int64_t heads = 1;    // Each takes an equal, contiguous part of the last axis.
  bool causal = false;  // Query i sees only the keys up to i.
  NDArray padding;      // If defined, bool [..., keys]: true for the keys that no query sees.
  double dropout = 0;   // Of the attention weights, while training.
};

// Softmax(queries keys^T / sqrt(features of a head)) values, for each head. Takes [..., queries,
// features], [..., keys, features] and [..., keys, width] with equal leading axes, and gives [...,
// queries, width]. A query that sees no key gets zeros.
NDArray Attention(const NDArray& queries, const NDArray& keys, const NDArray& values,
                  const AttentionOptions& options = {}, const Name& name = {});

// The same for queries, keys and values that lie side by side, as one product gives them: [...,
// length, 3 * features]. Faster than three slices, above all in the gradient.
NDArray SelfAttention(const NDArray& packed, const AttentionOptions& options = {},
                      const Name& name = {});

}  // namespace tally
