#pragma once

#include <string>
#include <vector>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/operator.h"

namespace tally::internal {

// Float32 formulas that are applied to each element in turn. What they hand each other stays in the
// cache or in registers, and has the same bits as if it had been stored.
class Chain {
 public:
  static constexpr int kMaxInputs = 3;
  static constexpr int kMaxStages = 8;

  using FloatKernel = void (*)(double number, const ContiguousRun& run);

  struct Stage {
    FormulaId formula;
    // Numbers below kMaxInputs are inputs, and the rest the results of earlier stages.
    std::vector<int> operands;
    FloatKernel kernel;
  };

  void Append(FormulaId formula, std::vector<int> operands);

  const std::vector<Stage>& stages() const { return stages_; }
  const std::string& name() const { return name_; }  // "multiply+add".

  void Map(const ContiguousRun& run) const;
  void Run(const CudaCall& call) const;

 private:
  static FloatKernel KernelOf(std::string_view formula);  // In cpu/elementwise.cc.

  std::vector<Stage> stages_;
  std::string name_;
};

}  // namespace tally::internal
