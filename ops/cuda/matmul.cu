#include <cstddef>
#include <span>

#include "tally/backend/cuda/blas.h"
#include "tally/imperative/basic_ops.h"
#include "tally/ops/blas_layout.h"
#include "tally/ops/cuda/run_on.cuh"
#include "tally/ops/matmul_op.h"

namespace tally::internal {
namespace {

// Where that takes a copy, it is cut from the front of `workspace`.
BlasMatrices ReadableByBlas(const CudaCall& call, TensorView factor,
                            std::span<std::byte>& workspace) {
  if (const size_t bytes = BlasLayout::CopyBytes(factor); bytes > 0) {
    const TensorView copy{TensorSpec::RowMajor(factor.dtype, factor.shape), workspace.data()};
    RunOn(CopyOp(factor.dtype), call, {factor}, copy);
    workspace = workspace.subspan(bytes);
    factor = copy;
  }
  const BlasLayout layout = BlasLayout::Of(factor).value();
  return {factor.data, layout.transposed, layout.leading_stride, layout.batch_stride};
}

// Of the first two inputs. With `transpose_second`, that one is [n, k].
void MultiplyInputs(const CudaCall& call, bool transpose_second, bool accumulate) {
  const TensorView& c = call.outputs[0];
  const int64_t k = call.inputs[0].shape[-1];
  if (c.size() == 0) return;
  if (k == 0) {
    if (!accumulate) RunOn(FillOp(c, 0), call, {}, c);
    return;
  }
  std::span<std::byte> workspace = call.workspace;
  const BlasMatrices a = ReadableByBlas(call, call.inputs[0], workspace);
  BlasMatrices b = ReadableByBlas(call, call.inputs[1], workspace);
  if (transpose_second) b.transposed = !b.transposed;
  const int64_t m = c.shape[-2];
  const int64_t n = c.shape[-1];
  call.blas.Multiply({c.dtype, c.size() / (m * n), m, n, k, a, b, c.data, accumulate}, workspace);
}

}  // namespace

void MatMulOp::Run(const CudaCall& call) const {
  MultiplyInputs(call, /*transpose_second=*/false, /*accumulate=*/false);
}

void DenseOp::Run(const CudaCall& call) const {
  if (has_bias) {
    const TensorView& y = call.outputs[0];
    const TensorView in_each_row{{y.dtype, y.shape, {0, 1}}, call.inputs[kBias].data};
    RunOn(CopyOp(y.dtype), call, {in_each_row}, y);
  }
  MultiplyInputs(call, /*transpose_second=*/true, /*accumulate=*/has_bias);
}

}  // namespace tally::internal
