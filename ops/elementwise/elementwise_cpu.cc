// The kernels of all formulas share a file, because most of its time in the compiler goes to
// Highway's headers.

#include "tally/imperative/builtin/elementwise_cpu.h"

#include <array>

#include "tally/ops/elementwise/formulas.h"
#include "tally/ops/fused/chain.h"

namespace tally::internal {

#define TALLY_CPU_KERNEL(Formula) template void Elementwise<Formula>::Run(const CpuCall&) const;
TALLY_FOR_EACH_FORMULA(TALLY_CPU_KERNEL)

namespace {

template <typename Formula>
void MapWithNumber([[maybe_unused]] double number, const ContiguousRun& run) {
  Formula formula{};
  if constexpr (!std::is_empty_v<Formula>) formula.number = number;
  MapFloatsForThisProcessor<Formula>()(formula, run);
}

template <typename... Formulas>
constexpr auto FloatKernelsOf(FormulaList<Formulas...> /*list*/) {
  return std::array{&MapWithNumber<Formulas>...};
}

}  // namespace

Chain::FloatKernel Chain::KernelOf(int formula) {
  static constexpr auto kKernels = FloatKernelsOf(ChainFormulas());
  return kKernels[formula];
}

}  // namespace tally::internal
