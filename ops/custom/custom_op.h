#pragma once

#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "tally/imperative/operator.h"
#include "tally/ops/custom.h"

namespace tally::internal {

// Calls a member of `op`, and puts the place in front of any InvalidArgument that it throws.
void CallUserCode(const CustomOperator& op, const Label& label, absl::FunctionRef<void()> code);

// A user's operator, in the form that Invoke takes. A random key follows its `input_count` inputs.
class CustomOp final : public Operator {
 public:
  CustomOp(std::shared_ptr<const CustomOperator> custom, int input_count, Specs results)
      : custom_(std::move(custom)), input_count_(input_count), results_(std::move(results)) {}

  std::string_view name() const override { return custom_->name(); }
  std::shared_ptr<const Operator> Clone() const override {
    return std::make_shared<CustomOp>(*this);
  }
  Specs Infer(InputSpecs /*inputs*/) const override { return results_; }
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override {
    return AskForWorkspace(inputs, false);
  }
  // Throws if the operator has no kernel for a GPU.
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  OpTraits traits() const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;

  void Launch(const CpuCall& call) const override;
  void Launch(const CudaCall& call) const override;

 private:
  bool has_key() const { return custom_->options().uses_random; }
  size_t AskForWorkspace(InputSpecs inputs, bool on_gpu) const;
  void Run(const CudaCall& call) const;

  std::shared_ptr<const CustomOperator> custom_;
  int input_count_;
  Specs results_;
};

}  // namespace tally::internal
