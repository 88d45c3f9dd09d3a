// The kernels of all formulas share a file, because most of its time in the compiler goes to
// Highway's headers.

#include "tally/imperative/cpu/elementwise_kernel.h"

namespace tally::internal {
using BackendCall = CpuCall;
}  // namespace tally::internal

#include "tally/ops/formula_kernels-inl.h"
