// Every elementwise formula in ops/. Being listed gives one its kernel on each backend.
#pragma once

#include "tally/ops/elementwise/activation_op.h"
#include "tally/ops/elementwise/arithmetic_op.h"
#include "tally/ops/elementwise/bounds_op.h"
#include "tally/ops/elementwise/powers_op.h"

#define TALLY_FOR_EACH_FORMULA(APPLY) \
  APPLY(NegateFormula)                \
  APPLY(SubtractFormula)              \
  APPLY(MultiplyFormula)              \
  APPLY(DivideFormula)                \
  APPLY(DivisorGradientFormula)       \
  APPLY(AddScalarFormula)             \
  APPLY(SubtractScalarFormula)        \
  APPLY(MultiplyScalarFormula)        \
  APPLY(DivideScalarFormula)          \
  APPLY(ScalarSubtractFormula)        \
  APPLY(ScalarDivideFormula)          \
  APPLY(ScalarDivideGradientFormula)  \
  APPLY(ReluFormula)                  \
  APPLY(ReluGradientFormula)          \
  APPLY(TanhFormula)                  \
  APPLY(TanhGradientFormula)          \
  APPLY(SigmoidFormula)               \
  APPLY(SigmoidGradientFormula)       \
  APPLY(SiluFormula)                  \
  APPLY(SiluGradientFormula)          \
  APPLY(GeluFormula)                  \
  APPLY(GeluGradientFormula)          \
  APPLY(LeakyReluFormula)             \
  APPLY(LeakyReluGradientFormula)     \
  APPLY(GeluTanhFormula)              \
  APPLY(GeluTanhGradientFormula)      \
  APPLY(ExpFormula)                   \
  APPLY(LogFormula)                   \
  APPLY(SqrtFormula)                  \
  APPLY(PowFormula)                   \
  APPLY(BaseGradientFormula)          \
  APPLY(ExponentGradientFormula)      \
  APPLY(AbsFormula)                   \
  APPLY(AbsGradientFormula)           \
  APPLY(MaximumFormula)               \
  APPLY(MinimumFormula)               \
  APPLY(MaximumGradientFormula)       \
  APPLY(ClipFormula)                  \
  APPLY(ClipGradientFormula)
