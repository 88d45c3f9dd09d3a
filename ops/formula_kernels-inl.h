// Gives every formula its kernel. Each backend includes this once, after its elementwise kernel and
// after naming its call BackendCall.

#include "tally/ops/activation_op.h"
#include "tally/ops/arithmetic_op.h"

namespace tally::internal {

template void Elementwise<NegateFormula>::Run(const BackendCall&) const;
template void Elementwise<SubtractFormula>::Run(const BackendCall&) const;
template void Elementwise<MultiplyFormula>::Run(const BackendCall&) const;
template void Elementwise<DivideFormula>::Run(const BackendCall&) const;
template void Elementwise<DivisorGradientFormula>::Run(const BackendCall&) const;
template void Elementwise<AddScalarFormula>::Run(const BackendCall&) const;
template void Elementwise<SubtractScalarFormula>::Run(const BackendCall&) const;
template void Elementwise<MultiplyScalarFormula>::Run(const BackendCall&) const;
template void Elementwise<DivideScalarFormula>::Run(const BackendCall&) const;
template void Elementwise<ScalarSubtractFormula>::Run(const BackendCall&) const;
template void Elementwise<ScalarDivideFormula>::Run(const BackendCall&) const;
template void Elementwise<ScalarDivideGradientFormula>::Run(const BackendCall&) const;

template void Elementwise<ReluFormula>::Run(const BackendCall&) const;
template void Elementwise<ReluGradientFormula>::Run(const BackendCall&) const;
template void Elementwise<TanhFormula>::Run(const BackendCall&) const;
template void Elementwise<TanhGradientFormula>::Run(const BackendCall&) const;
template void Elementwise<SigmoidFormula>::Run(const BackendCall&) const;
template void Elementwise<SigmoidGradientFormula>::Run(const BackendCall&) const;
template void Elementwise<GeluFormula>::Run(const BackendCall&) const;
template void Elementwise<GeluGradientFormula>::Run(const BackendCall&) const;

}  // namespace tally::internal
