#pragma once

#include <vector>

#include "tally/ndarray/ndarray.h"
#include "tally/ops/recurrent/recurrent_op.h"

namespace tally::internal {

// In PyTorch's shapes and order of gates.
struct RecurrentWeights {
  NDArray input, hidden, input_bias, hidden_bias;
};

// Runs one layer in one direction over `x`, [steps, batch, features]. A state is the hidden state
// and, in an LSTM, the cell state, each [batch, hidden]; none stands for zeros. Returns the hidden
// state at every position, and then the last state.
std::vector<NDArray> Recur(Cell cell, const NDArray& x, const RecurrentWeights& weights,
                           std::vector<NDArray> state, bool reverse, const Name& name = {});

}  // namespace tally::internal
