#include <cstddef>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/cudnn_convolution.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/convolution/convolution_op.h"

namespace tally::internal {
namespace {

void ClearEmptyConvolution(const Convolution& conv, const CudaCall& call) {
  if (conv.pass != Convolution::Pass::kWeightGradient) return;
  for (const TensorView& output : call.outputs) RunOn(FillOp(output, 0), call, {}, output);
}

}  // namespace

void ConvolutionPassOp::Run(const CudaCall& call, const Epilogue& epilogue) const {
  const Convolution given = Describe(call);
  if (given.batch() == 0) return ClearEmptyConvolution(given, call);
  const CopyOp copy(given.x.dtype);
  std::span<std::byte> workspace = call.workspace;
  Convolution conv = given;
  for (TensorView* operand : {&conv.x, &conv.weight, &conv.y}) {
    const size_t bytes = CudnnCopyBytes(*operand);
    if (bytes == 0) continue;
    const TensorView staged{CudnnLayout(*operand), workspace.data()};
    if (operand != &conv.result()) RunOn(copy, call, {*operand}, staged);
    *operand = staged;
    workspace = workspace.subspan(bytes);
  }
  if (conv.pass == Convolution::Pass::kForward && conv.bias != nullptr) {
    const TensorView in_each_pixel{{conv.y.dtype, conv.y.shape, {0, 1}}, conv.bias};
    RunOn(copy, call, {in_each_pixel}, conv.y);
  }
  call.convolution.Run(conv, workspace.first(CudnnScratchBytes(conv)));
  if (conv.result().data != given.result().data) RunOn(copy, call, {conv.result()}, given.result());
  epilogue.Apply(call);
}

}  // namespace tally::internal
