#include "tally/ops/fused/chain.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "tally/ops/elementwise/formulas.h"

namespace tally::internal {
namespace {

struct FormulaInfo {
  std::string_view name;
  int inputs;
  bool has_number;
};

template <typename... Formulas>
constexpr std::array<FormulaInfo, sizeof...(Formulas)> InfoOf(FormulaList<Formulas...> /*list*/) {
  return {{{Formulas::kName, kInputsOf<Formulas>, !std::is_empty_v<Formulas>}...}};
}

constexpr auto kFormulaInfo = InfoOf(ChainFormulas());

int FormulaNamed(std::string_view name) {
  const auto* const found = std::ranges::find(kFormulaInfo, name, &FormulaInfo::name);
  if (found == kFormulaInfo.end()) {
    Reject<Error>("the formula ", name, " is not listed in ops/elementwise/formulas.h");
  }
  return static_cast<int>(found - kFormulaInfo.begin());
}

}  // namespace

bool Chain::CanCompute(const Operator& op, std::span<const DType> operands, DType result) {
  const std::optional<FormulaId> formula = op.formula();
  if (!formula || formula->name == kFormula) return false;
  if (formula->name == FillOp::kName) return operands.empty() && Holds(result);
  if (formula->name == CopyOp::kName)
    return Widened(result) == DType::kFloat32 || Holds(operands.front());
  if (formula->name == WhereFormula::kName) return Holds(result);
  return Widened(operands.front()) == DType::kFloat32;
}

int Chain::Append(const Operator& op, std::vector<int> operands, DType result) {
  FormulaId formula = op.formula().value();
  result_type_ = result;
  const bool rounded = result == DType::kBFloat16;
  if (formula.name == FillOp::kName) {
    if (rounded) formula.number = Convert<float>(Convert<BFloat16>(formula.number));
    // False is +0, even if it was written as -0.
    return AppendStage(
        {kConstant, result == DType::kBool ? formula.number != 0 : formula.number, {}});
  }
  name_.append(name_.empty() ? "" : "+").append(op.name());
  if (formula.name == CopyOp::kName) {
    if (rounded) return AppendStage({kCopy, 0, std::move(operands), rounded});
    if (result != DType::kBool) return operands.front();  // The loads and the store convert.
    formula = {NotEqualFormula::kName, 0};
  }
  const int index = FormulaNamed(formula.name);
  if (std::ssize(operands) < kFormulaInfo[index].inputs) {  // A comparison with a number.
    operands.push_back(AppendStage({kConstant, formula.number, {}}));
  }
  return AppendStage({index, formula.number, std::move(operands), rounded});
}

int Chain::AppendStage(Stage stage) {
  stages_.push_back(std::move(stage));
  return inputs() + static_cast<int>(stages_.size()) - 1;
}

Attributes Chain::attributes() const {
  Attributes attributes;
  for (const auto& [formula, number, operands, rounded] : stages_) {
    if (formula == kConstant) {
      attributes.emplace_back("constant", number);
      continue;
    }
    const FormulaInfo info =
        formula == kCopy ? FormulaInfo{CopyOp::kName, 1, false} : kFormulaInfo[formula];
    attributes.emplace_back(info.name, std::vector<int64_t>(operands.begin(), operands.end()));
    if (info.has_number) attributes.emplace_back("number", number);
    if (rounded) attributes.emplace_back("rounded", true);
  }
  if (result_type_ != DType::kFloat32) attributes.emplace_back("dtype", result_type_);
  return attributes;
}

}  // namespace tally::internal
