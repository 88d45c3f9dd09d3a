#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "tally/backend/philox.h"
#include "tally/imperative/operator.h"

namespace tally::internal {

// A row of weights as a binary tree of sums, in twice their memory. Node i has the children 2i and
// 2i + 1, and the weights start at node `leaves`.
template <typename T>
struct SumTree {
  static constexpr int64_t kNoDraw = -1;

  // A bad weight makes the root NaN.
  TALLY_FORMULA void SetLeaf(int64_t i, T weight) const {
    nodes[leaves + i] = weight >= 0 ? weight : static_cast<T>(NAN);
  }
  TALLY_FORMULA void AddUp(int64_t node) const {
    nodes[node] = nodes[2 * node] + nodes[2 * node + 1];
  }

  // Never a weight of zero. At each node the fraction is stretched over the chosen side, so the
  // rounding of a large sum does not hide a small weight.
  TALLY_FORMULA int64_t Draw(const RandomBlock& random, bool replaces) const {
    if (!(nodes[1] > 0 && nodes[1] <= std::numeric_limits<T>::max())) return kNoDraw;
    double fraction = static_cast<double>(Below(uint64_t{1} << 53, random)) * 0x1p-53;
    int64_t node = 1;
    while (node < leaves) {
      const double left = nodes[2 * node];
      const double right = nodes[2 * node + 1];
      const double point = fraction * (left + right);
      const bool goes_left = point < left || right == 0;
      fraction = goes_left ? point / left : (point - left) / right;
      node = 2 * node + (goes_left ? 0 : 1);
    }
    if (!replaces) {
      nodes[node] = 0;
      for (int64_t above = node / 2; above > 0; above /= 2) AddUp(above);
    }
    return node - leaves;
  }

  T* nodes;
  int64_t leaves;
};

// Takes the weights and a key. Draw i of the whole result uses block i of the key's sequence.
struct MultinomialOp final : Op<MultinomialOp> {
  static constexpr std::string_view kName = "multinomial";
  static constexpr OpTraits kTraits = {.checks_indices = true};

  MultinomialOp(int64_t count, bool replaces) : count(count), replaces(replaces) {}

  Specs Infer(InputSpecs inputs) const override;
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override { return 2 * inputs[0].bytes(); }
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const override {
    return CpuWorkspaceBytes(inputs);
  }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  Attributes attributes() const override {
    return {{"count", count}, {"replaces", replaces}, {"offset", offset}};
  }
  // The kernels check their own result, where a draw that failed is out of range.
  void RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const override;
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  int64_t count;
  bool replaces;
  int64_t offset = 0;  // Of the first draw, if this is a part of a call.
};

}  // namespace tally::internal
