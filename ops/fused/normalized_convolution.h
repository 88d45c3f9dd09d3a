#pragma once

#include <memory>
#include <span>
#include <string>

#include "tally/ops/fused/epilogue.h"

namespace tally::internal {

// A convolution and the BatchNorm of its result, whose statistics are known beforehand. On the CPU,
// BatchNorm's own kernel runs in place on pixels that are still in the cache, so no bit changes.
// The inputs are the convolution's, then BatchNorm's others.
class NormalizedConvolutionOp final : public Producer {
 public:
  static constexpr size_t kChannelInputs = 4;

  // Whether they are such operators, and their kernels take their operands as they are.
  static bool CanJoin(const Operator& convolution, const Operator& norm);

  NormalizedConvolutionOp(std::shared_ptr<const Operator> convolution,
                          std::shared_ptr<const Operator> norm);

  std::string_view name() const override { return name_; }  // "convolution+batch_norm".
  Attributes attributes() const override {
    return Joined(convolution_->attributes(), norm_->attributes());
  }
  OpTraits traits() const override { return convolution_->traits(); }
  std::shared_ptr<const Operator> Clone() const override {
    return std::make_shared<NormalizedConvolutionOp>(*this);
  }
  Specs Infer(InputSpecs inputs) const override { return convolution_->Infer(Convolved(inputs)); }
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override {
    return convolution_->CpuWorkspaceBytes(Convolved(inputs));
  }
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override {
    return convolution_->GpuWorkspaceBytes(Convolved(inputs), target);
  }
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override {
    return convolution_->Cost(Convolved(inputs), outputs);
  }
  // The two calls have accepted them already.
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }

  void Launch(const CpuCall& call) const override { Produce(call, {}); }
  void Launch(const CudaCall& call) const override { Produce(call, {}); }
  void Produce(const CpuCall& call, const Epilogue& epilogue) const override;
  void Produce(const CudaCall& call, const Epilogue& epilogue) const override;

 private:
  template <typename T>
  static std::span<const T> Convolved(std::span<const T> inputs) {
    return inputs.first(inputs.size() - kChannelInputs);
  }

  // Runs BatchNorm in place on `values`, which are all or some of the call's result.
  template <typename Call>
  void Normalize(Call call, const TensorView& values, const Epilogue& epilogue) const {
    const std::span<const TensorView> others = call.inputs.last(kChannelInputs);
    const TensorView inputs[] = {values, others[0], others[1], others[2], others[3]};
    call.inputs = inputs;
    call.outputs = {&values, 1};
    static_cast<const Producer&>(norm_->Unwrapped()).Produce(call, epilogue);
  }

  void Run(const CudaCall& call, const Epilogue& epilogue) const;

  std::shared_ptr<const Operator> convolution_, norm_;
  std::string name_;
};

}  // namespace tally::internal
