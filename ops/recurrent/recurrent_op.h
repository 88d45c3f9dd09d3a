// A whole sequence of LSTM or GRU steps is one operator. The product of the inputs with their
// weights needs no state, so it comes before, for all steps at once.
#pragma once

#include <cstdint>
#include <vector>

#include "tally/imperative/operator.h"
#include "tally/ndarray/ndarray.h"

namespace tally::internal {

enum class Cell { kLstm, kGru };

constexpr std::string_view CellName(Cell cell) { return cell == Cell::kLstm ? "lstm" : "gru"; }
constexpr int GateCount(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }

// What an operator and its gradient have in common.
struct Recurrence {
  // The position in the sequence of the step that is taken `step`th.
  int64_t Position(int64_t step, int64_t steps) const { return reverse ? steps - 1 - step : step; }

  // Whether the state that enters that step has to be multiplied.
  bool Multiplies(int64_t step) const { return step > 0 || !from_zero; }

  Recurrence Of(const CallPart& part) const;

  // Whether the backward pass meets the last position first. Sums over the steps follow it, so that
  // a pass in parts can continue them.
  bool GradientDescends() const { return !reverse; }

  Attributes attributes() const;

  Cell cell;
  bool reverse;    // From the last position to the first.
  bool from_zero;  // The first state is zeros, and has no gradient.

  // Each row ends at its length. Past it, the state passes through, and the sequence is zeros.
  bool has_lengths = false;

  // The positions that lie around a part of a call, in the whole one. They matter only to lengths.
  int64_t positions_before = 0, positions_after = 0;
};

// The sizes of a call whose first two inputs are [steps, batch, width] and [width, hidden].
struct RecurrentSizes {
  static constexpr int64_t kFewestPackedSteps = 4;

  explicit RecurrentSizes(const TensorSpec& gates, const TensorSpec& weight);

  // The front of the workspace holds the packed weight on the CPU, if that pays.
  size_t PackedBytes(bool transposed) const;

  // On a GPU, a narrow call has bfloat16 copies there: of a float32 weight, and of the hidden
  // state.
  size_t GpuWeightBytes() const;
  size_t GpuHiddenBytes() const;

  size_t ProductBytes() const { return batch * width * SizeOf(Widened(dtype)); }  // Of one step.

  bool is_narrow() const { return dtype == DType::kBFloat16; }

  DType dtype;  // Of all that has an axis of steps. A state or a bias has the widened type.
  DType weight_dtype;
  int64_t steps, batch, hidden;
  int64_t width;  // Of all the gates.
};

struct RecurrentOp final : Op<RecurrentOp> {
  static constexpr std::string_view kName = "recurrent";
  static constexpr OpTraits kTraits = {.checks_indices = true};

  // The fourth is an LSTM's cell state, or a GRU's hidden bias. An LSTM has both its biases in the
  // projections. The lengths may be missing.
  enum Input { kProjections, kWeight, kFirstHidden, kFirstCell, kBias = kFirstCell, kLengths };

  // The gates and the memos are for the gradient. A GRU has no last cell state.
  enum Output { kGates, kMemos, kSequence, kLastHidden, kLastCell };

  explicit RecurrentOp(Recurrence recurrence) : recurrence(recurrence) {}

  int64_t MostLength(const KernelArgs& args) const {
    return recurrence.positions_before + args.inputs[kProjections].shape[0] +
           recurrence.positions_after;
  }

  OpTraits traits() const override { return {.checks_indices = recurrence.has_lengths}; }
  Specs Infer(InputSpecs inputs) const override;
  InputKind KindOf(int input, const TensorSpec& /*spec*/) const override {
    return input == 0 ? InputKind::kFactor : input == 1 ? InputKind::kWeight : InputKind::kExact;
  }
  bool KeepsFloat32(int output) const override { return output >= kLastHidden; }
  bool TakesBFloat16(InputSpecs inputs, InputSpecs /*outputs*/,
                     const Target& target) const override {
    return !target.is_gpu || inputs[0].dtype == DType::kBFloat16;
  }
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  bool MayOverwrite(int input) const override { return input == kProjections; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  Attributes attributes() const override { return recurrence.attributes(); }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Recurrence recurrence;
};

struct RecurrentGradientOp final : Op<RecurrentGradientOp> {
  static constexpr std::string_view kName = "recurrent_gradient";

  // From kOfSequence on, gradients. A GRU has no cell state. Any lengths follow.
  enum Input { kGates, kWeight, kMemos, kSequence, kOfSequence, kOfLastHidden, kOfLastCell };

  // The third is of an LSTM's cell state, or of a GRU's products of state and weight. In an LSTM,
  // those have the projections' gradient.
  //
  // In reverse, rows with lengths start at different positions. If one more input follows the
  // lengths, the last output is a copy of it, in which each row that starts within this call has
  // the gradient of its first products.
  enum Output {
    kOfProjections,
    kOfFirstHidden,
    kOfFirstCell,
    kOfProducts = kOfFirstCell,
    kOfStarts
  };

  explicit RecurrentGradientOp(Recurrence recurrence) : recurrence(recurrence) {}

  int lengths() const { return (recurrence.cell == Cell::kLstm ? kOfLastCell : kOfLastHidden) + 1; }
  int starts() const { return lengths() + 1; }

  Specs Infer(InputSpecs inputs) const override;
  InputKind KindOf(int input, const TensorSpec& /*spec*/) const override {
    return input == kGates    ? InputKind::kValue
           : input == kWeight ? InputKind::kWeight
                              : InputKind::kExact;
  }
  bool KeepsFloat32(int output) const override {
    return output == kOfFirstHidden || (output == kOfFirstCell && recurrence.cell == Cell::kLstm);
  }
  bool TakesBFloat16(InputSpecs inputs, InputSpecs /*outputs*/,
                     const Target& target) const override {
    return !target.is_gpu || inputs[0].dtype == DType::kBFloat16;
  }
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  bool MayOverwrite(int input) const override { return input == kGates; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  Attributes attributes() const override { return recurrence.attributes(); }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Recurrence recurrence;
};

// In PyTorch's shapes and order of gates.
struct RecurrentWeights {
  NDArray input, hidden, input_bias, hidden_bias;
};

// Runs one layer in one direction over `x`, [steps, batch, features]. A state is the hidden state
// and, in an LSTM, the cell state, each [batch, hidden]; none stands for zeros. Returns the hidden
// state at every position, and then the last state. `lengths`, if defined, is integers [batch].
// Where the sequence is bfloat16, the state is float32.
std::vector<NDArray> Recur(Cell cell, const NDArray& x, const RecurrentWeights& weights,
                           std::vector<NDArray> state, bool reverse, const NDArray& lengths = {},
                           const Name& name = {});

}  // namespace tally::internal
