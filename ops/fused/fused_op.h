// The operators that fusion makes. A chain also serves an elementwise call with bfloat16 operands.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "tally/ops/fused/epilogue.h"

namespace tally::internal {

// A chain as one pass over operands of one shape, in any layouts.
class ChainOp final : public Operator {
 public:
  ChainOp(Chain chain, const TensorSpec& result) : chain_(std::move(chain)), result_(result) {}

  // The chain of `op` if that is a ChainOp, or else null.
  static const Chain* ChainOf(const Operator& op);

  std::string_view name() const override { return chain_.name(); }
  std::optional<FormulaId> formula() const override { return FormulaId{Chain::kFormula}; }
  Attributes attributes() const override { return chain_.attributes(); }
  std::shared_ptr<const Operator> Clone() const override {
    return std::make_shared<ChainOp>(*this);
  }
  Specs Infer(InputSpecs /*inputs*/) const override { return {result_.Compacted()}; }
  bool AcceptsLayout(int /*input*/, const TensorSpec& /*spec*/) const override { return true; }
  bool MayOverwrite(int /*input*/) const override { return true; }
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override {
    return std::make_shared<ChainOp>(chain_, part.Of(result_, part.split.output_axes[0]));
  }

  void Launch(const CpuCall& call) const override;
  void Launch(const CudaCall& call) const override;

 private:
  void Run(const CudaCall& call) const;

  Chain chain_;
  TensorSpec result_;
};

// A Producer with a chain as its epilogue. The inputs are the producer's, then the chain's others.
// The outputs are the chain's result, then the product if that cannot pass through the result's
// memory: because it is needed elsewhere, or because the result has another type.
class EpilogueOp final : public Operator {
 public:
  struct Parts {
    std::shared_ptr<const Operator> producer;  // It takes an epilogue.
    size_t producer_inputs = 0;
    TensorSpec product;  // The producer's output.
    bool stores_product = false;
    Chain chain;
    Specs chain_inputs;
    size_t product_input =
        0;  // Which of those is a view of the product that lies as `result` does.
    TensorSpec result;
  };

  explicit EpilogueOp(Parts parts);

  std::string_view name() const override { return name_; }  // "dense+relu".
  Attributes attributes() const override;
  OpTraits traits() const override { return parts_.producer->traits(); }
  std::shared_ptr<const Operator> Clone() const override {
    return std::make_shared<EpilogueOp>(*this);
  }
  Specs Infer(InputSpecs inputs) const override;
  size_t CpuWorkspaceBytes(InputSpecs inputs) const override;
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override;
  int64_t Cost(InputSpecs inputs, InputSpecs outputs) const override;
  bool AcceptsLayout(int input, const TensorSpec& spec) const override;
  bool MayOverwrite(int input) const override;
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;

  void Launch(const CpuCall& call) const override;
  void Launch(const CudaCall& call) const override;

 private:
  template <typename Call>
  void Produce(Call call) const {
    const TensorView product{parts_.product, call.outputs.back().data};
    Epilogue epilogue{.chain = &parts_.chain,
                      .nest = &nest_,
                      .product = 1 + static_cast<int>(parts_.product_input)};
    epilogue.operands[0] = {call.outputs.front().data, parts_.result.dtype};
    for (size_t i = 0, next = parts_.producer_inputs; i < parts_.chain_inputs.size(); ++i) {
      const TensorView& input = i == parts_.product_input ? product : call.inputs[next++];
      epilogue.operands[1 + i] = {input.data, input.dtype};
    }
    call.inputs = call.inputs.first(parts_.producer_inputs);
    call.outputs = {&product, 1};
    static_cast<const Producer&>(parts_.producer->Unwrapped()).Produce(call, epilogue);
  }

  void Run(const CudaCall& call) const;

  Parts parts_;
  LoopNest nest_;
  std::string name_;
};

}  // namespace tally::internal
