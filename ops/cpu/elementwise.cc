// The kernels of all formulas share a file, because most of its time in the compiler goes to
// Highway's headers.

#include "tally/imperative/cpu/elementwise_kernel.h"
#include "tally/ops/formulas.h"

namespace tally::internal {

#define TALLY_CPU_KERNEL(Formula) template void Elementwise<Formula>::Run(const CpuCall&) const;
TALLY_FOR_EACH_FORMULA(TALLY_CPU_KERNEL)

}  // namespace tally::internal
