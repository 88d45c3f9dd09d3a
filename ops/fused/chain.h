#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tally/backend/loop_nest.h"
#include "tally/imperative/operator.h"

namespace tally::internal {

struct ContiguousRun;

// Elementwise operators that are applied to each element in turn. What they hand each other stays
// in the cache or in registers, as float32, and has the same bits as if it had been stored. A bool
// is 0 or 1, and a bfloat16 is rounded. Inputs and the result may have any type, and are converted
// as by Cast.
//
// A chain numbers its values: first the inputs, then the stages. The last value is the result.
class Chain {
 public:
  static constexpr int kMaxInputs = LoopNest::kMaxOperands - 1;
  static constexpr int kMaxStages = 16;
  static constexpr int kConstant = -1;
  static constexpr int kCopy = -2;
  static constexpr std::string_view kFormula = "chain";  // What a ChainOp calls its formula.

  struct Stage {
    int formula;  // Its position in ChainFormulas, kConstant or kCopy.
    double number;
    std::vector<int> operands;
    bool rounded = false;  // To bfloat16. A copy always is.
  };

  // Whether values of this type can pass from one stage to another.
  static bool Holds(DType dtype) {
    return Widened(dtype) == DType::kFloat32 || dtype == DType::kBool;
  }

  // Whether a chain gives the same bits as `op` does for these types.
  static bool CanCompute(const Operator& op, std::span<const DType> operands, DType result);

  explicit Chain(std::vector<DType> input_types) : input_types_(std::move(input_types)) {}

  // Appends a call that CanCompute allows, and returns the number of its result.
  int Append(const Operator& op, std::vector<int> operands, DType result);

  // Only a chain that is within the limits may run.
  bool fits() const { return inputs() <= kMaxInputs && std::ssize(stages_) <= kMaxStages; }

  int inputs() const { return static_cast<int>(input_types_.size()); }
  const std::vector<Stage>& stages() const { return stages_; }
  const std::string& name() const { return name_; }  // "multiply+add".
  Attributes attributes() const;                     // "multiply=[0, 1], add=[3, 2], dtype=...".

  // On the CPU.
  void Map(const ContiguousRun& run) const;

 private:
  using FloatKernel = void (*)(double number, const ContiguousRun& run);

  // In ops/elementwise/elementwise_cpu.cc. The flag is about the formula's last operand.
  static FloatKernel KernelOf(int formula, bool of_bfloat16);

  bool IsBFloat16(int value) const {
    return value < inputs() ? input_types_[value] == DType::kBFloat16
                            : stages_[value - inputs()].rounded;
  }

  int AppendStage(Stage stage);

  std::vector<DType> input_types_;
  DType result_type_ = DType::kFloat32;
  std::vector<Stage> stages_;
  std::string name_;
};

}  // namespace tally::internal
