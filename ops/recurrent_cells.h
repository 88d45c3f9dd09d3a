// One step of an LSTM or a GRU and of its gradient, for every backend. A step is called for each
// row of the batch and each hidden unit, with `lanes` that load and store from that unit on.
#pragma once

#include <cstdint>

#include "tally/ops/activation_op.h"
#include "tally/ops/recurrent_op.h"

namespace tally::internal {

template <typename T>
struct OneLane {
  using Value = T;

  TALLY_FORMULA T Load(const T* from) const { return *from; }
  TALLY_FORMULA void Store(T value, T* to) const { *to = value; }
};

// Each pointer is to the first row of the batch, at the step's position.
template <typename T>
struct CellStep {
  // `products` is [batch, width]: the state times the weight.
  CellStep(const RecurrentOp& op, const KernelArgs& args, int64_t step, const T* products)
      : is_lstm(op.recurrence.cell == Cell::kLstm), products(products) {
    using enum RecurrentOp::Output;
    const RecurrentSizes sizes(args.inputs[0], args.inputs[1]);
    const int64_t row = op.recurrence.Position(step, sizes.steps) * sizes.batch;
    size = sizes.hidden;
    projections = args.inputs[RecurrentOp::kProjections].As<T>() + row * sizes.width;
    bias = is_lstm ? nullptr : args.inputs[RecurrentOp::kBias].As<T>();
    gates = args.outputs[kGates].As<T>() + row * sizes.width;
    memos = args.outputs[kMemos].As<T>() + row * size;
    sequence = args.outputs[kSequence].As<T>() + row * size;
    hidden = args.outputs[kLastHidden].As<T>();
    cell = is_lstm ? args.outputs[kLastCell].As<T>() : nullptr;
  }

  template <typename Lanes>
  TALLY_FORMULA void operator()(const Lanes& lanes, int64_t row, int64_t unit) const {
    const int64_t at = row * size + unit;
    const auto h = is_lstm ? Lstm(lanes, at, row * 4 * size + unit)
                           : Gru(lanes, at, row * 3 * size + unit, unit);
    lanes.Store(h, hidden + at);
    lanes.Store(h, sequence + at);
  }

  // The memo is the cell state before the step.
  template <typename Lanes, typename V = typename Lanes::Value>
  TALLY_FORMULA V Lstm(const Lanes& lanes, int64_t at, int64_t gate) const {
    const T* x = projections + gate;
    const T* p = products + gate;
    const SigmoidFormula sigmoid;
    const V input = sigmoid(lanes.Load(x) + lanes.Load(p));
    const V forget = sigmoid(lanes.Load(x + size) + lanes.Load(p + size));
    const V candidate = Tanh(lanes.Load(x + 2 * size) + lanes.Load(p + 2 * size));
    const V output = sigmoid(lanes.Load(x + 3 * size) + lanes.Load(p + 3 * size));
    const V before = lanes.Load(cell + at);
    const V after = forget * before + input * candidate;
    lanes.Store(input, gates + gate);
    lanes.Store(forget, gates + gate + size);
    lanes.Store(candidate, gates + gate + 2 * size);
    lanes.Store(output, gates + gate + 3 * size);
    lanes.Store(before, memos + at);
    lanes.Store(after, cell + at);
    return output * Tanh(after);
  }

  // The memo is what the reset gate multiplies.
  template <typename Lanes, typename V = typename Lanes::Value>
  TALLY_FORMULA V Gru(const Lanes& lanes, int64_t at, int64_t gate, int64_t unit) const {
    const T* x = projections + gate;
    const T* p = products + gate;
    const T* b = bias + unit;
    const SigmoidFormula sigmoid;
    const V reset = sigmoid(lanes.Load(x) + lanes.Load(p) + lanes.Load(b));
    const V update = sigmoid(lanes.Load(x + size) + lanes.Load(p + size) + lanes.Load(b + size));
    const V recalled = lanes.Load(p + 2 * size) + lanes.Load(b + 2 * size);
    const V candidate = Tanh(lanes.Load(x + 2 * size) + reset * recalled);
    const V before = lanes.Load(hidden + at);
    lanes.Store(reset, gates + gate);
    lanes.Store(update, gates + gate + size);
    lanes.Store(candidate, gates + gate + 2 * size);
    lanes.Store(recalled, memos + at);
    return candidate + update * (before - candidate);
  }

  bool is_lstm;
  int64_t size;
  const T *products, *projections, *bias;
  T *gates, *memos, *sequence;
  T *hidden, *cell;  // The state, which each step replaces.
};

// Leaves in `of_hidden` the part of the earlier state's gradient that bypasses the weight. The rest
// is `of_products` times the weight.
template <typename T>
struct CellGradientStep {
  CellGradientStep(const RecurrentGradientOp& op, const KernelArgs& args, int64_t step)
      : is_lstm(op.recurrence.cell == Cell::kLstm) {
    using enum RecurrentGradientOp::Input;
    using enum RecurrentGradientOp::Output;
    const RecurrentSizes sizes(args.inputs[0], args.inputs[1]);
    const int64_t row = op.recurrence.Position(step, sizes.steps) * sizes.batch;
    size = sizes.hidden;
    gates = args.inputs[kGates].As<T>() + row * sizes.width;
    memos = args.inputs[kMemos].As<T>() + row * size;
    sequence = args.inputs[kSequence].As<T>() + row * size;
    of_sequence = args.inputs[kOfSequence].As<T>() + row * size;
    of_projections = args.outputs[kOfProjections].As<T>() + row * sizes.width;
    of_products = is_lstm ? of_projections : args.outputs[kOfProducts].As<T>() + row * sizes.width;
    of_hidden = args.outputs[kOfFirstHidden].As<T>();
    of_cell = is_lstm ? args.outputs[kOfFirstCell].As<T>() : nullptr;
  }

  template <typename Lanes>
  TALLY_FORMULA void operator()(const Lanes& lanes, int64_t row, int64_t unit) const {
    const int64_t at = row * size + unit;
    const auto of_h = lanes.Load(of_hidden + at) + lanes.Load(of_sequence + at);
    lanes.Store(is_lstm ? Lstm(lanes, of_h, at, row * 4 * size + unit)
                        : Gru(lanes, of_h, at, row * 3 * size + unit),
                of_hidden + at);
  }

  template <typename Lanes, typename V>
  TALLY_FORMULA V Lstm(const Lanes& lanes, V of_h, int64_t at, int64_t gate) const {
    const SigmoidGradientFormula through_sigmoid;
    const TanhGradientFormula through_tanh;
    const V input = lanes.Load(gates + gate);
    const V forget = lanes.Load(gates + gate + size);
    const V candidate = lanes.Load(gates + gate + 2 * size);
    const V output = lanes.Load(gates + gate + 3 * size);
    const V before = lanes.Load(memos + at);
    const V squashed = Tanh(forget * before + input * candidate);
    const V of_c = lanes.Load(of_cell + at) + through_tanh(of_h * output, squashed);
    lanes.Store(through_sigmoid(of_c * candidate, input), of_projections + gate);
    lanes.Store(through_sigmoid(of_c * before, forget), of_projections + gate + size);
    lanes.Store(through_tanh(of_c * input, candidate), of_projections + gate + 2 * size);
    lanes.Store(through_sigmoid(of_h * squashed, output), of_projections + gate + 3 * size);
    lanes.Store(of_c * forget, of_cell + at);
    return V(0);
  }

  template <typename Lanes, typename V>
  TALLY_FORMULA V Gru(const Lanes& lanes, V of_h, int64_t at, int64_t gate) const {
    const V reset = lanes.Load(gates + gate);
    const V update = lanes.Load(gates + gate + size);
    const V candidate = lanes.Load(gates + gate + 2 * size);
    const V admitted = of_h * (V(1) - update);
    const V of_candidate = TanhGradientFormula()(admitted, candidate);
    const V of_reset = SigmoidGradientFormula()(of_candidate * lanes.Load(memos + at), reset);
    // The difference is update * (before - candidate), so the earlier state is not needed.
    const V of_update = admitted * (lanes.Load(sequence + at) - candidate);
    lanes.Store(of_reset, of_projections + gate);
    lanes.Store(of_update, of_projections + gate + size);
    lanes.Store(of_candidate, of_projections + gate + 2 * size);
    lanes.Store(of_reset, of_products + gate);
    lanes.Store(of_update, of_products + gate + size);
    lanes.Store(of_candidate * reset, of_products + gate + 2 * size);
    return of_h * update;
  }

  bool is_lstm;
  int64_t size;
  const T *gates, *memos, *sequence, *of_sequence;
  T *of_projections, *of_products;
  T *of_hidden, *of_cell;  // Of the state, which each step replaces.
};

}  // namespace tally::internal
