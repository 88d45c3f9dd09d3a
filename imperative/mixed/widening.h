#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/operator.h"

namespace tally::internal {

// Copies a float32 array, with each value rounded as bfloat16 would hold it.
void CopyRounded(const CpuCall& call, const TensorView& from, const TensorView& to);
void CopyRounded(const CudaCall& call, const TensorView& from, const TensorView& to);

// `view` with a size of one along each axis that it is broadcast along.
TensorView WithoutRepeats(TensorView view);

// How a float32 kernel serves a call with bfloat16 operands: on copies. The CPU takes a large call
// in parts, so that the copies stay in the cache. Where it can, each thread takes small parts of
// its own, with the copies on its stack. Otherwise they lie in the workspace, and the parts run in
// turn. All of this depends on the operands' types, shapes and layouts alone.
class Widening {
 public:
  // The float32 inputs that `rounded` lists are copied too.
  Widening(const Operator& op, std::span<const int> rounded, InputSpecs inputs, InputSpecs outputs,
           const Target& target);

  // The inputs as the kernel gets them, if the call is not cut.
  static Specs CopiesOf(std::span<const int> rounded, InputSpecs inputs);

  size_t workspace_bytes() const { return KernelOffset() + kernel_bytes_; }

  // The plan for a call that has its workspace.
  static Widening Of(const Operator& op, std::span<const int> rounded, const KernelArgs& args,
                     bool on_gpu);

  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

 private:
  static constexpr size_t kStackBytes = size_t{1} << 17;

  // The inputs come first, and then the outputs.
  struct Operand {
    TensorSpec spec;
    bool is_copied = false;
    int axis = Split::kWhole;
    size_t offset = 0;  // Of its copy, among the copies.
  };

  // Of a part of the call, or of all of it.
  struct Views {
    SmallVector<TensorView, 4> given;
    SmallVector<TensorView, 4> seen;           // By the kernel.
    std::shared_ptr<const Operator> own_form;  // Null if the part needs none.
  };

  Widening(const Operator& op, std::span<const int> rounded, InputSpecs inputs, InputSpecs outputs,
           bool may_cut);

  const Operator& kernel() const { return two_calls_ ? *two_calls_->rows : op_; }
  void Cut();
  void CutBy(const Splits& splits, bool on_stack);
  bool TryCut(const Split& split, size_t part_bytes, int64_t most_parts);
  bool FitsStack() const;
  size_t PlaceCopies();

  // The workspace holds the output of `rows`, the copies and the kernel's own, or some of them.
  size_t CopiesOffset() const;
  size_t KernelOffset() const { return CopiesOffset() + (on_stack_ ? 0 : copy_bytes_); }

  TensorSpec SpecOfPart(const Operand& operand, int64_t units) const;
  TensorSpec SeenSpec(const Operand& operand, int64_t units) const;
  std::shared_ptr<const Operator> FormFor(int64_t begin, int64_t end) const;
  size_t KernelBytes(int64_t units, const Target& target) const;
  Views ViewsOf(const KernelArgs& args, int64_t part, std::byte* copies) const;

  template <typename Call>
  void RunPart(const Call& call, int64_t part, std::byte* copies) const;
  void RunPartsOnStacks(const CpuCall& call) const;

  const Operator& op_;
  SmallVector<Operand, 4> operands_;
  size_t input_count_;
  std::optional<Operator::TwoCalls> two_calls_;  // If so, the only output is that of `rows`.
  std::optional<Split> split_;
  int64_t units_ = 1;
  int64_t parts_ = 1;
  bool on_stack_ = false;
  size_t copy_bytes_ = 0;
  size_t kernel_bytes_ = 0;
};

template <typename Call>
void Widening::RunPart(const Call& call, int64_t part, std::byte* copies) const {
  const auto copy = [&](const TensorView& from, const TensorView& to) {
    if (from.dtype == to.dtype) return CopyRounded(call, from, to);
    RunOn(CopyOp(to.dtype), call, {from}, to);
  };
  const auto [given, seen, own_form] = ViewsOf(call, part, copies);
  const size_t read = op_.traits().updates_state ? operands_.size() : input_count_;
  for (size_t i = 0; i < read; ++i) {
    const bool is_new = part == 0 || on_stack_ || operands_[i].axis != Split::kWhole;
    if (operands_[i].is_copied && is_new) copy(WithoutRepeats(given[i]), WithoutRepeats(seen[i]));
  }
  Call inner = call;
  inner.workspace = call.workspace.subspan(KernelOffset());
  inner.inputs = std::span(seen).first(input_count_);
  inner.outputs = std::span(seen).subspan(input_count_);
  SmallVector<TensorView, 4> with_sum;
  if (part > 0 && split_->sum != Split::kNoSum) {
    with_sum.insert(with_sum.end(), seen.begin(), seen.begin() + split_->sum);
    with_sum.push_back(inner.outputs.front());
    inner.inputs = with_sum;
  }
  (own_form ? *own_form : kernel()).Launch(inner);
  for (size_t i = input_count_; i < operands_.size(); ++i) {
    const bool is_done = part + 1 == parts_ || operands_[i].axis != Split::kWhole;
    if (operands_[i].is_copied && is_done) copy(seen[i], given[i]);
  }
}

}  // namespace tally::internal
