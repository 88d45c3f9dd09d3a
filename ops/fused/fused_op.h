// The operators that fusion (graph/passes/fuse.h) makes. They exist only in graphs.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "tally/ops/fused/epilogue.h"

namespace tally::internal {

// A chain as one pass over operands of one shape, in any layouts.
class ChainOp final : public Operator {
 public:
  explicit ChainOp(Chain chain) : chain_(std::move(chain)) {}

  const Chain& chain() const { return chain_; }

  std::string_view name() const override { return chain_.name(); }
  std::shared_ptr<const Operator> Clone() const override {
    return std::make_shared<ChainOp>(*this);
  }
  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int /*input*/) const override { return true; }

  void Launch(const CpuCall& call) const override;
  void Launch(const CudaCall& call) const override;

 private:
  Chain chain_;
};

// A Producer with a chain as its epilogue. The inputs are the producer's, then the chain's others.
// The outputs are the chain's, then the producer's if that is needed elsewhere.
class FinishedOp final : public Operator {
 public:
  struct Parts {
    std::shared_ptr<const Operator> producer;
    size_t producer_inputs = 0;
    TensorSpec product;  // The producer's output.
    Chain chain;
    size_t product_input = 0;  // Which of the chain's inputs that is.
    Specs outputs;
  };

  explicit FinishedOp(Parts parts);

  std::string_view name() const override { return name_; }  // "dense+relu".
  std::shared_ptr<const Operator> Clone() const override {
    return std::make_shared<FinishedOp>(*this);
  }
  Specs Infer(InputSpecs /*inputs*/) const override { return parts_.outputs; }
  bool MayOverwrite(int input) const override;

  void Launch(const CpuCall& call) const override;
  void Launch(const CudaCall& call) const override;

 private:
  template <typename Call>
  void Produce(Call call) const {
    Epilogue epilogue{.chain = &parts_.chain, .result = call.outputs.front().template As<float>()};
    const TensorView product{parts_.product, call.outputs.back().data};
    const auto others = call.inputs.subspan(parts_.producer_inputs);
    for (size_t i = 0, next = 0; i <= others.size(); ++i) {
      const TensorView& input = i == parts_.product_input ? product : others[next++];
      epilogue.inputs[i] = input.As<float>();
    }
    call.inputs = call.inputs.first(parts_.producer_inputs);
    call.outputs = {&product, 1};
    producer_->Produce(call, epilogue);
  }

  void Run(const CudaCall& call) const;

  Parts parts_;
  const Producer* producer_;
  std::string name_;
};

}  // namespace tally::internal
