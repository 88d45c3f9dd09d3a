#include "tally/nn/recurrent.h"

#include <string>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/invoke.h"
#include "tally/nn/core/block_call.h"
#include "tally/ops/join.h"
#include "tally/ops/random.h"
#include "tally/ops/random/random_op.h"
#include "tally/ops/recurrent/recurrent_op.h"
#include "tally/ops/views.h"

namespace tally::internal {

namespace {

size_t StateArrays(Cell cell) { return cell == Cell::kLstm ? 2 : 1; }

}  // namespace

RecurrentLayer::RecurrentLayer(Cell cell, int64_t hidden, nn::RecurrentOptions options)
    : Block(std::string(CellName(cell))), cell_(cell), hidden_(hidden), options_(options) {
  {
    const OpScope scope(CellName(cell), {});
    AtLeastOne(hidden, "hidden");
    AtLeastOne(options.layers, "layers");
    RequireDropoutRate(options.dropout);
  }
  const int64_t width = GateCount(cell) * hidden;
  const nn::Initializer usual = UsualInitializer(hidden);
  for (int layer = 0; layer < options.layers; ++layer) {
    for (int direction = 0; direction < directions(); ++direction) {
      const std::string suffix = Message("_l", layer, direction == 0 ? "" : "_reverse");
      weights_.push_back(
          {layer == 0 ? AddParameter("weight_ih" + suffix, {width, -1})
                      : AddParameter("weight_ih" + suffix, {width, directions() * hidden}, usual),
           AddParameter("weight_hh" + suffix, {width, hidden}, usual),
           AddParameter("bias_ih" + suffix, {width}, usual),
           AddParameter("bias_hh" + suffix, {width}, usual)});
    }
  }
}

void RecurrentLayer::Check(const NDArray& x, std::span<const NDArray> first_state,
                           const NDArray& lengths) const {
  if (x.shape().rank() != 3 || x.shape()[2] == 0) {
    Reject("the input is ", x.shape(), ", but must be [steps, batch, features]");
  }
  RequireParameterType(x);
  const Shape shape = {std::ssize(weights_), x.shape()[1], hidden_};
  for (const NDArray& state : first_state) {
    if (internal::Widened(state.dtype()) == DType::kFloat32 && state.shape() == shape) continue;
    Reject("the state is ", state.dtype(), " ", state.shape(), ", but must be float32 ", shape,
           ", which is [layers * directions, batch, hidden]");
  }
  if (!lengths.defined()) return;
  const bool are_integers = lengths.dtype() == DType::kInt64 || lengths.dtype() == DType::kInt32;
  if (are_integers && lengths.shape() == Shape{x.shape()[1]}) return;
  Reject("the lengths are ", lengths.dtype(), " ", lengths.shape(),
         ", but must be int64 or int32 [", x.shape()[1], "], one for each sequence");
}

NDArray RecurrentLayer::RunLayers(NDArray x, std::span<const NDArray> first_state,
                                  const NDArray& lengths,
                                  std::vector<std::vector<NDArray>>& last_states) const {
  const Name site = BlockCall::OutputName();
  {
    const OpScope scope(CellName(cell_), site);
    Check(x, first_state, lengths);
  }
  last_states.resize(StateArrays(cell_));
  const Shape state_shape = {x.shape()[1], hidden_};
  int64_t index = 0;
  for (int layer = 0; layer < options_.layers; ++layer) {
    if (layer > 0) x = ApplyDropout(x, options_.dropout, site);
    std::vector<NDArray> sequences;
    for (int direction = 0; direction < directions(); ++direction, ++index) {
      const Weights& weights = weights_[index];
      weights.input.Materialize({GateCount(cell_) * hidden_, x.shape()[2]},
                                UsualInitializer(hidden_));
      std::vector<NDArray> state;
      for (const NDArray& all : first_state) {
        state.push_back(Reshape(Slice(all, 0, index, index + 1, site), state_shape, site));
      }
      const std::vector<NDArray> outputs =
          Recur(cell_, x,
                {weights.input.value(), weights.hidden.value(), weights.input_bias.value(),
                 weights.hidden_bias.value()},
                std::move(state), /*reverse=*/direction == 1, lengths, site);
      sequences.push_back(outputs[0]);
      for (size_t i = 0; i < last_states.size(); ++i) last_states[i].push_back(outputs[i + 1]);
    }
    x = options_.bidirectional ? Concat(sequences, 2, site) : sequences.front();
  }
  return x;
}

NDArray RecurrentLayer::Forward(const NDArray& x) {
  std::vector<std::vector<NDArray>> last_states;
  return RunLayers(x, {}, {}, last_states);
}

std::vector<NDArray> RecurrentLayer::ForwardMany(std::span<const NDArray> inputs) {
  const Name site = BlockCall::OutputName();
  NDArray lengths;
  if (inputs.size() > 1 && !IsFloating(inputs.back().dtype())) {
    lengths = inputs.back();
    inputs = inputs.first(inputs.size() - 1);
  }
  if (inputs.size() != 1 && inputs.size() != 1 + StateArrays(cell_)) {
    const OpScope scope(CellName(cell_), site);
    Reject("it takes ", cell_ == Cell::kLstm ? "{x} or {x, hidden, cell}" : "{x} or {x, hidden}",
           ", and then any integer lengths, but was given ", inputs.size(), " other arrays");
  }
  std::vector<std::vector<NDArray>> last_states;
  std::vector<NDArray> outputs = {
      RunLayers(inputs.front(), inputs.subspan(1), lengths, last_states)};
  for (const std::vector<NDArray>& states : last_states) outputs.push_back(Stack(states, 0, site));
  return outputs;
}

}  // namespace tally::internal

namespace tally::nn {

Lstm::Lstm(int64_t hidden, RecurrentOptions options)
    : RecurrentLayer(internal::Cell::kLstm, hidden, options) {}

Gru::Gru(int64_t hidden, RecurrentOptions options)
    : RecurrentLayer(internal::Cell::kGru, hidden, options) {}

}  // namespace tally::nn
