// The kernels of all formulas share a file, because most of its time in the compiler goes to
// Highway's headers.

#include "tally/imperative/cpu/elementwise_kernel.h"
#include "tally/ops/activation_op.h"
#include "tally/ops/arithmetic_op.h"

namespace tally::internal {

template void Elementwise<NegateFormula>::Run(const CpuCall&) const;
template void Elementwise<SubtractFormula>::Run(const CpuCall&) const;
template void Elementwise<MultiplyFormula>::Run(const CpuCall&) const;
template void Elementwise<DivideFormula>::Run(const CpuCall&) const;
template void Elementwise<DivisorGradientFormula>::Run(const CpuCall&) const;
template void Elementwise<AddScalarFormula>::Run(const CpuCall&) const;
template void Elementwise<SubtractScalarFormula>::Run(const CpuCall&) const;
template void Elementwise<MultiplyScalarFormula>::Run(const CpuCall&) const;
template void Elementwise<DivideScalarFormula>::Run(const CpuCall&) const;
template void Elementwise<ScalarSubtractFormula>::Run(const CpuCall&) const;
template void Elementwise<ScalarDivideFormula>::Run(const CpuCall&) const;
template void Elementwise<ScalarDivideGradientFormula>::Run(const CpuCall&) const;

template void Elementwise<ReluFormula>::Run(const CpuCall&) const;
template void Elementwise<ReluGradientFormula>::Run(const CpuCall&) const;
template void Elementwise<TanhFormula>::Run(const CpuCall&) const;
template void Elementwise<TanhGradientFormula>::Run(const CpuCall&) const;
template void Elementwise<SigmoidFormula>::Run(const CpuCall&) const;
template void Elementwise<SigmoidGradientFormula>::Run(const CpuCall&) const;
template void Elementwise<GeluFormula>::Run(const CpuCall&) const;
template void Elementwise<GeluGradientFormula>::Run(const CpuCall&) const;

}  // namespace tally::internal
