#include <cstddef>
#include <span>

#include "tally/backend/cuda/blas.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/fused/chain.cuh"
#include "tally/ops/matmul/matmul_op.h"

namespace tally::internal {
namespace {

// If cuBLAS needs a copy of the factor, that is cut from the front of `workspace`.
BlasMatrices ReadableByBlas(const CudaCall& call, TensorView factor,
                            std::span<std::byte>& workspace) {
  const DType dtype = call.inputs[0].dtype;
  if (const size_t bytes = BlasLayout::CopyBytes(factor, dtype); bytes > 0) {
    const TensorView copy{TensorSpec::RowMajor(dtype, factor.shape), workspace.data()};
    RunOn(CopyOp(dtype), call, {factor}, copy);
    workspace = workspace.subspan(bytes);
    factor = copy;
  }
  const BlasLayout layout = BlasLayout::Of(factor).value();
  return {factor.data, layout.transposed, layout.leading_stride, layout.batch_stride};
}

// Multiplies the first two inputs. With `transpose_second`, the second is [n, k].
void MultiplyInputs(const CudaCall& call, bool transpose_second, bool accumulate) {
  const TensorView& c = call.outputs[0];
  const int64_t k = call.inputs[0].shape[-1];
  if (c.size() == 0 || (k == 0 && accumulate)) return;
  if (k == 0) return RunOn(FillOp(c, 0), call, {}, c);
  std::span<std::byte> workspace = call.workspace;
  const BlasMatrices a = ReadableByBlas(call, call.inputs[0], workspace);
  BlasMatrices b = ReadableByBlas(call, call.inputs[1], workspace);
  if (transpose_second) b.transposed = !b.transposed;
  const int64_t m = c.shape[-2];
  const int64_t n = c.shape[-1];
  BlasProduct product{call.inputs[0].dtype, c.size() / (m * n), m, n, k, a, b, c.data, accumulate};
  product.c_dtype = c.dtype;
  call.blas.Multiply(product, workspace);
}

// `bias` may be null.
template <typename T, typename Store>
__global__ void FinishProductKernel(int64_t size, int64_t columns, const T* product, const T* bias,
                                    Store store) {
  ForEachQuadInGrid(size, [&](int64_t first, int64_t left) {
    Quad<T> values = LoadQuad(product + first, left);
    if (bias != nullptr) {
      int64_t column = first % columns;
      for (int i = 0; i < kQuadSize; ++i) {
        values[i] += bias[column];
        if (++column == columns) column = 0;
      }
    }
    store(values, first, left);
  });
}

// Adds the bias, if there is one, and applies the epilogue, in one kernel.
void FinishProduct(const CudaCall& call, const void* bias, const Epilogue& epilogue) {
  const TensorView& c = call.outputs[0];
  if (c.size() == 0 || (bias == nullptr && epilogue.empty())) return;
  VisitFloating(c.dtype, [&]<typename T>() {
    WithStore(c.As<T>(), epilogue, [&]<typename Store>(const Store& store) {
      LaunchKernel(call, FinishProductKernel<T, Store>, BlocksFor(QuadsIn(c.size())), kBlockThreads,
                   c.size(), c.shape[-1], c.As<const T>(), static_cast<const T*>(bias), store);
    });
  });
}

template <typename Bias>
__global__ void RoundSumsKernel(int64_t size, int64_t columns, const float* sums, const Bias* bias,
                                BFloat16* result) {
  for (int64_t i = ThreadInGrid(); i < size; i += ThreadsInGrid()) {
    result[i] = BFloat16(sums[i] + static_cast<float>(bias[i % columns]));
  }
}

// Keeps the sums in float32 at the front of the workspace, so that they are rounded only once.
void MultiplyAndRound(const CudaCall& call, size_t sum_bytes, const TensorView& bias) {
  const TensorView& y = call.outputs[0];
  const TensorView sums{TensorSpec::RowMajor(DType::kFloat32, y.shape), call.workspace.data()};
  CudaCall wide = call;
  wide.outputs = {&sums, 1};
  wide.workspace = call.workspace.subspan(sum_bytes);
  MultiplyInputs(wide, /*transpose_second=*/true, /*accumulate=*/false);
  const auto round = [&]<typename Bias>(const Bias* values) {
    LaunchKernel(call, RoundSumsKernel<Bias>, BlocksFor(y.size()), kBlockThreads, y.size(),
                 y.shape[1], sums.As<const float>(), values, y.As<BFloat16>());
  };
  if (bias.dtype == DType::kBFloat16) return round(bias.As<const BFloat16>());
  round(bias.As<const float>());
}

}  // namespace

void MatMulOp::Run(const CudaCall& call, const Epilogue& epilogue) const {
  MultiplyInputs(call, /*transpose_second=*/false, StartFromSum(call, kSum));
  FinishProduct(call, /*bias=*/nullptr, epilogue);
}

void DenseOp::Run(const CudaCall& call, const Epilogue& epilogue) const {
  if (const size_t bytes = GpuSumBytes(call.inputs[0], call.inputs[1]); bytes > 0) {
    return MultiplyAndRound(call, bytes, call.inputs[kBias]);
  }
  MultiplyInputs(call, /*transpose_second=*/true, /*accumulate=*/false);
  FinishProduct(call, has_bias ? call.inputs[kBias].data : nullptr, epilogue);
}

}  // namespace tally::internal
