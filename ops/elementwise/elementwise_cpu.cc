// The kernels of all formulas share a file, because most of its time in the compiler goes to
// Highway's headers.

#include "tally/imperative/builtin/elementwise_cpu.h"
#include "tally/imperative/builtin/basic_ops.h"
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

}  // namespace

Chain::FloatKernel Chain::KernelOf(std::string_view formula) {
#define TALLY_RETURN_IF_NAMED(Formula) \
  if (formula == Formula::kName) return MapWithNumber<Formula>;
  TALLY_RETURN_IF_NAMED(AddFormula)
  TALLY_FOR_EACH_FORMULA(TALLY_RETURN_IF_NAMED)
  Reject<Error>("the formula ", formula, " is not listed in ops/elementwise/formulas.h");
}

}  // namespace tally::internal
