#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tally/imperative/operator.h"

namespace tally::internal {

// Elementwise float32 operators of one shape in one pass. What they hand each other stays in the
// cache or in registers, and has the same bits as if it had been stored.
class FusedOp final : public Operator {
 public:
  static constexpr int kMaxInputs = 3;
  static constexpr int kMaxStages = 8;

  struct Stage {
    std::shared_ptr<const Operator> op;
    // Numbers below kMaxInputs are inputs, and the rest the results of earlier stages.
    std::vector<int> operands;
  };

  explicit FusedOp(std::vector<Stage> stages);

  std::string_view name() const override { return name_; }  // "multiply+add".
  std::shared_ptr<const Operator> Clone() const override {
    return std::make_shared<FusedOp>(*this);
  }
  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int /*input*/) const override { return true; }
  bool UsesStep() const override { return false; }
  bool ChecksIndices() const override { return false; }

  void Launch(const CpuCall& call) const override;
  void Launch(const CudaCall& call) const override;

 private:
  void Run(const CudaCall& call) const;  // In ops/cuda, where the formulas are known.

  std::vector<Stage> stages_;
  std::string name_;
};

}  // namespace tally::internal
