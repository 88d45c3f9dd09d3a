// One step of an LSTM or a GRU and of its gradient, for every backend. A step is called for each
// row of the batch and each hidden unit, with `lanes` that load and store from that unit on.
#pragma once

#include <concepts>
#include <cstdint>

#include "tally/ops/common/storage.h"
#include "tally/ops/elementwise/activation_op.h"
#include "tally/ops/recurrent/recurrent_op.h"

namespace tally::internal {

template <typename T>
struct OneLane {
  using Value = T;

  template <typename Stored>
  TALLY_FORMULA T Load(const Stored* from) const {
    return static_cast<T>(*from);
  }
  template <typename Stored>
  TALLY_FORMULA void Store(T value, Stored* to) const {
    *to = static_cast<Stored>(value);
  }
  TALLY_FORMULA static T Sigmoid(T x) { return SigmoidFormula()(x); }
  TALLY_FORMULA static T Tanh(T x) { return internal::Tanh(x); }
};

// Where one step lies in each row's sequence.
class RowEnds {
 public:
  RowEnds() = default;  // No row ends.
  RowEnds(const TensorView& lengths, int64_t position)
      : lengths_(lengths.data), is_int64_(lengths.dtype == DType::kInt64), position_(position) {}

  TALLY_FORMULA bool IsPast(int64_t row) const {
    return lengths_ != nullptr && position_ >= Length(row);
  }
  TALLY_FORMULA bool IsLast(int64_t row) const { return position_ + 1 == Length(row); }

 private:
  TALLY_FORMULA int64_t Length(int64_t row) const {
    if (is_int64_) return static_cast<const int64_t*>(lengths_)[row];
    return static_cast<const int32_t*>(lengths_)[row];
  }

  const void* lengths_ = nullptr;
  bool is_int64_ = false;
  int64_t position_ = 0;
};

// Each pointer is to the first row of the batch, at the step's position. The state is never
// rounded.
template <typename Stored>
struct CellStep {
  using T = Computed<Stored>;
  static constexpr bool kIsNarrow = !std::same_as<T, Stored>;

  // `products` is [batch, width]: the state times the weight. A narrow step overwrites it.
  CellStep(const RecurrentOp& op, const KernelArgs& args, int64_t step, T* products)
      : is_lstm(op.recurrence.cell == Cell::kLstm), products(products) {
    using enum RecurrentOp::Output;
    const RecurrentSizes sizes(args.inputs[0], args.inputs[1]);
    const int64_t position = op.recurrence.Position(step, sizes.steps);
    const int64_t row = position * sizes.batch;
    size = sizes.hidden;
    projections = args.inputs[RecurrentOp::kProjections].As<Stored>() + row * sizes.width;
    bias = is_lstm ? nullptr : args.inputs[RecurrentOp::kBias].As<T>();
    gates = args.outputs[kGates].As<Stored>() + row * sizes.width;
    memos = args.outputs[kMemos].As<Stored>() + row * size;
    sequence = args.outputs[kSequence].As<Stored>() + row * size;
    hidden = args.outputs[kLastHidden].As<T>();
    cell = is_lstm ? args.outputs[kLastCell].As<T>() : nullptr;
    if (op.recurrence.has_lengths) {
      ends = RowEnds(args.inputs[RecurrentOp::kLengths], op.recurrence.positions_before + position);
    }
  }

  // In place of the step, past the row's end.
  template <typename Lanes>
  TALLY_FORMULA void Skip(const Lanes& lanes, int64_t row, int64_t unit) const {
    const typename Lanes::Value zero(0);
    const int count = is_lstm ? 4 : 3;
    for (int i = 0; i < count; ++i) lanes.Store(zero, gates + (row * count + i) * size + unit);
    lanes.Store(zero, memos + row * size + unit);
    lanes.Store(zero, sequence + row * size + unit);
  }

  // The state follows from gates that are not rounded: bfloat16 has nothing between 0.996 and 1,
  // with which a cell could forget slowly.
  template <typename Lanes, typename V>
  TALLY_FORMULA void SetGate(const Lanes& lanes, V value, int64_t gate) const {
    lanes.Store(value, gates + gate);
    if constexpr (kIsNarrow) lanes.Store(value, products + gate);
  }

  template <typename Lanes>
  TALLY_FORMULA typename Lanes::Value Gate(const Lanes& lanes, int64_t gate) const {
    if constexpr (kIsNarrow) {
      return lanes.Load(products + gate);
    } else {
      return lanes.Load(gates + gate);
    }
  }

  // The first half of the step. A CPU overlaps more of two short passes than of one long one.
  template <typename Lanes>
  TALLY_FORMULA void SetGates(const Lanes& lanes, int64_t row, int64_t unit) const {
    using V = typename Lanes::Value;
    const int64_t first = row * (is_lstm ? 4 : 3) * size + unit;
    const Stored* x = projections + first;
    const T* p = products + first;
    const V sum0 = lanes.Load(x) + lanes.Load(p);
    const V sum1 = lanes.Load(x + size) + lanes.Load(p + size);
    if (is_lstm) {
      const V sum2 = lanes.Load(x + 2 * size) + lanes.Load(p + 2 * size);
      const V sum3 = lanes.Load(x + 3 * size) + lanes.Load(p + 3 * size);
      SetGate(lanes, Lanes::Sigmoid(sum0), first);
      SetGate(lanes, Lanes::Sigmoid(sum1), first + size);
      SetGate(lanes, Lanes::Tanh(sum2), first + 2 * size);
      SetGate(lanes, Lanes::Sigmoid(sum3), first + 3 * size);
    } else {
      SetGate(lanes, Lanes::Sigmoid(sum0 + lanes.Load(bias + unit)), first);
      SetGate(lanes, Lanes::Sigmoid(sum1 + lanes.Load(bias + size + unit)), first + size);
    }
  }

  template <typename Lanes>
  TALLY_FORMULA void SetState(const Lanes& lanes, int64_t row, int64_t unit) const {
    const int64_t at = row * size + unit;
    const auto h = is_lstm ? Lstm(lanes, at, row * 4 * size + unit)
                           : Gru(lanes, at, row * 3 * size + unit, unit);
    lanes.Store(h, hidden + at);
    lanes.Store(h, sequence + at);
  }

  template <typename Lanes>
  TALLY_FORMULA void operator()(const Lanes& lanes, int64_t row, int64_t unit) const {
    if (ends.IsPast(row)) return Skip(lanes, row, unit);
    SetGates(lanes, row, unit);
    SetState(lanes, row, unit);
  }

  // The gates are input, forget, candidate and output. The memo is the cell state before the step.
  template <typename Lanes, typename V = typename Lanes::Value>
  TALLY_FORMULA V Lstm(const Lanes& lanes, int64_t at, int64_t gate) const {
    const V before = lanes.Load(cell + at);
    const V after =
        Gate(lanes, gate + size) * before + Gate(lanes, gate) * Gate(lanes, gate + 2 * size);
    const V output = Gate(lanes, gate + 3 * size);
    lanes.Store(before, memos + at);
    lanes.Store(after, cell + at);
    return output * Lanes::Tanh(after);
  }

  // The gates are reset, update and candidate. The memo is what the reset gate multiplies.
  template <typename Lanes, typename V = typename Lanes::Value>
  TALLY_FORMULA V Gru(const Lanes& lanes, int64_t at, int64_t gate, int64_t unit) const {
    const int64_t third = gate + 2 * size;
    const V recalled = lanes.Load(products + third) + lanes.Load(bias + 2 * size + unit);
    const V candidate = Lanes::Tanh(lanes.Load(projections + third) + Gate(lanes, gate) * recalled);
    const V update = Gate(lanes, gate + size);
    const V before = lanes.Load(hidden + at);
    lanes.Store(candidate, gates + third);
    lanes.Store(recalled, memos + at);
    return candidate + update * (before - candidate);
  }

  bool is_lstm;
  int64_t size;
  T* products;
  const T* bias;
  const Stored* projections;
  Stored *gates, *memos, *sequence;
  T *hidden, *cell;  // The state, which each step replaces.
  RowEnds ends;
};

// Leaves in `of_hidden` the part of the earlier state's gradient that bypasses the weight. The rest
// is `of_products` times the weight.
template <typename Stored>
struct CellGradientStep {
  using T = Computed<Stored>;

  CellGradientStep(const RecurrentGradientOp& op, const KernelArgs& args, int64_t step)
      : is_lstm(op.recurrence.cell == Cell::kLstm) {
    using enum RecurrentGradientOp::Input;
    using enum RecurrentGradientOp::Output;
    const RecurrentSizes sizes(args.inputs[0], args.inputs[1]);
    const int64_t position = op.recurrence.Position(step, sizes.steps);
    const int64_t row = position * sizes.batch;
    size = sizes.hidden;
    gates = args.inputs[kGates].As<Stored>() + row * sizes.width;
    memos = args.inputs[kMemos].As<Stored>() + row * size;
    sequence = args.inputs[kSequence].As<Stored>() + row * size;
    of_sequence = args.inputs[kOfSequence].As<Stored>() + row * size;
    of_projections = args.outputs[kOfProjections].As<Stored>() + row * sizes.width;
    of_products =
        is_lstm ? of_projections : args.outputs[kOfProducts].As<Stored>() + row * sizes.width;
    of_hidden = args.outputs[kOfFirstHidden].As<T>();
    of_cell = is_lstm ? args.outputs[kOfFirstCell].As<T>() : nullptr;
    of_starts = args.outputs.size() > kOfStarts ? args.outputs[kOfStarts].As<Stored>() : nullptr;
    if (op.recurrence.has_lengths) {
      ends = RowEnds(args.inputs[op.lengths()], op.recurrence.positions_before + position);
    }
  }

  template <typename Lanes>
  TALLY_FORMULA void operator()(const Lanes& lanes, int64_t row, int64_t unit) const {
    if (ends.IsPast(row)) return Skip(lanes, row, unit);
    Take(lanes, row, unit);
    if (Starts(row)) KeepStart(lanes, row, unit);
  }

  TALLY_FORMULA bool Starts(int64_t row) const { return of_starts != nullptr && ends.IsLast(row); }

  // In place of the step, past the row's end.
  template <typename Lanes>
  TALLY_FORMULA void Skip(const Lanes& lanes, int64_t row, int64_t unit) const {
    const typename Lanes::Value zero(0);
    const int count = is_lstm ? 4 : 3;
    for (int i = 0; i < count; ++i) {
      const int64_t gate = (row * count + i) * size + unit;
      lanes.Store(zero, of_projections + gate);
      lanes.Store(zero, of_products + gate);
    }
  }

  template <typename Lanes>
  TALLY_FORMULA void KeepStart(const Lanes& lanes, int64_t row, int64_t unit) const {
    const int count = is_lstm ? 4 : 3;
    for (int i = 0; i < count; ++i) {
      const int64_t gate = (row * count + i) * size + unit;
      lanes.Store(lanes.Load(of_products + gate), of_starts + gate);
    }
  }

  template <typename Lanes>
  TALLY_FORMULA void Take(const Lanes& lanes, int64_t row, int64_t unit) const {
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
    const V squashed = Lanes::Tanh(forget * before + input * candidate);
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
  const Stored *gates, *memos, *sequence, *of_sequence;
  Stored *of_projections, *of_products;
  T *of_hidden, *of_cell;  // Of the state, which each step replaces.
  Stored* of_starts;       // May be null.
  RowEnds ends;
};

}  // namespace tally::internal
