#include "tally/ops/fused/normalized_convolution.h"

#include <utility>

#include "tally/ops/convolution/convolution_op.h"
#include "tally/ops/norm/batch_norm_op.h"

namespace tally::internal {

bool NormalizedConvolutionOp::CanJoin(const Operator& convolution, const Operator& norm) {
  return norm.name() == BatchNormOp::kName && norm.TakesEpilogue() && convolution.TakesEpilogue() &&
         dynamic_cast<const ImagePassOp*>(&convolution.Unwrapped()) != nullptr;
}

NormalizedConvolutionOp::NormalizedConvolutionOp(std::shared_ptr<const Operator> convolution,
                                                 std::shared_ptr<const Operator> norm)
    : convolution_(std::move(convolution)),
      norm_(std::move(norm)),
      name_(Message(convolution_->name(), "+", norm_->name())) {}

void NormalizedConvolutionOp::Produce([[maybe_unused]] const CudaCall& call,
                                      [[maybe_unused]] const Epilogue& epilogue) const {
  if constexpr (kWithCuda) Run(call, epilogue);
}

}  // namespace tally::internal
