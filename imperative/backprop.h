#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "tally/imperative/invoke.h"
#include "tally/imperative/tape.h"

namespace tally::internal {

// Adds up the gradients that arrive at each node during one backward pass.
class GradientSums {
 public:
  // What becomes of the gradients of leaves.
  enum class Leaves { kOverwrite, kAccumulate, kLeaveToTake };

  explicit GradientSums(Leaves leaves) : leaves_(leaves) {}

  void Add(const TapeLink& link, NDArray gradient);

  // The array that the caller must then compute the next gradient for `link` into, in place of
  // calling Add. Null if there is none with this layout.
  const NDArray* Claim(const TapeLink& link, const TensorSpec& layout);

  // One for each output; not defined where none arrived.
  Arrays Take(const TapeNode& node);

 private:
  Leaves leaves_;
  absl::flat_hash_map<const TapeNode*, Arrays> pending_;
  absl::flat_hash_set<const TapeNode*> written_;  // Leaves.
};

// What a rule's Gradient works with. The operators that it calls are not recorded, and are labelled
// as the node's backward.
class Backprop {
 public:
  Backprop(TapeNode& node, GradientSums& sums)
      : node_(node), sums_(sums), gradients_(sums.Take(node)) {}

  bool Wants(int input) const { return node_.inputs[input].node != nullptr; }

  // Of an input that is wanted.
  const Shape& InputShape(int input) const { return Source(input).shape; }
  DType InputType(int input) const { return Source(input).dtype; }

  // What the rule saved.
  const NDArray& Input(int index) const { return Saved(false, index); }
  const NDArray& Output(int index = 0) const { return Saved(true, index); }

  // In any layout. Not defined for an output that the differentiated array does not depend on. Move
  // it into its last use, which can then overwrite it.
  NDArray& OutputGradient(int output = 0) { return gradients_[output]; }

  void Set(int input, NDArray gradient);

  // Set, with the result of `op`. It saves a copy where that can go straight to a leaf.
  void Compute(int input, const Operator& op, Arrays operands);

  // For a rule that runs kernels itself: see GradientSums::Claim.
  const NDArray* Claim(int input, const TensorSpec& layout) {
    return sums_.Claim(node_.inputs[input], layout);
  }
  std::vector<SavedArray>& saved() { return node_.saved; }

 private:
  const TapeNode::Output& Source(int input) const;
  const NDArray& Saved(bool is_output, int index) const;

  TapeNode& node_;
  GradientSums& sums_;
  Arrays gradients_;
};

}  // namespace tally::internal
