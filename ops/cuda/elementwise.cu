#include "tally/imperative/cuda/elementwise_kernel.cuh"
#include "tally/ops/activation_op.h"
#include "tally/ops/arithmetic_op.h"

namespace tally::internal {

template void Elementwise<NegateFormula>::Run(const CudaCall&) const;
template void Elementwise<SubtractFormula>::Run(const CudaCall&) const;
template void Elementwise<MultiplyFormula>::Run(const CudaCall&) const;
template void Elementwise<DivideFormula>::Run(const CudaCall&) const;
template void Elementwise<DivisorGradientFormula>::Run(const CudaCall&) const;
template void Elementwise<AddScalarFormula>::Run(const CudaCall&) const;
template void Elementwise<SubtractScalarFormula>::Run(const CudaCall&) const;
template void Elementwise<MultiplyScalarFormula>::Run(const CudaCall&) const;
template void Elementwise<DivideScalarFormula>::Run(const CudaCall&) const;
template void Elementwise<ScalarSubtractFormula>::Run(const CudaCall&) const;
template void Elementwise<ScalarDivideFormula>::Run(const CudaCall&) const;
template void Elementwise<ScalarDivideGradientFormula>::Run(const CudaCall&) const;

template void Elementwise<ReluFormula>::Run(const CudaCall&) const;
template void Elementwise<ReluGradientFormula>::Run(const CudaCall&) const;
template void Elementwise<TanhFormula>::Run(const CudaCall&) const;
template void Elementwise<TanhGradientFormula>::Run(const CudaCall&) const;
template void Elementwise<SigmoidFormula>::Run(const CudaCall&) const;
template void Elementwise<SigmoidGradientFormula>::Run(const CudaCall&) const;
template void Elementwise<GeluFormula>::Run(const CudaCall&) const;
template void Elementwise<GeluGradientFormula>::Run(const CudaCall&) const;

}  // namespace tally::internal
