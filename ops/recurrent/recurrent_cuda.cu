// Each step is a product by cuBLAS and one kernel.

#include <cstddef>
#include <span>

#include "tally/backend/cuda/blas.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/threads.cuh"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/indices.cuh"
#include "tally/ops/recurrent/recurrent_cells.h"

namespace tally::internal {
namespace {

template <typename Step>
__global__ void CellKernel(Step step, int64_t batch) {
  for (int64_t i = ThreadInGrid(); i < batch * step.size; i += ThreadsInGrid()) {
    step(OneLane<typename Step::T>(), i / step.size, i % step.size);
  }
}

template <typename Step>
void LaunchCells(const CudaCall& call, const Step& step, int64_t batch) {
  LaunchKernel(call, CellKernel<Step>, BlocksFor(batch * step.size), kBlockThreads, step, batch);
}

// Where cuBLAS is to read `factor`: in itself or, if `bytes` are set aside for a bfloat16 copy, at
// the front of `workspace`, which is cut from it.
TensorView RecurrentFactor(const TensorView& factor, size_t bytes,
                           std::span<std::byte>& workspace) {
  if (bytes == 0) return factor;
  const TensorView copy{TensorSpec::RowMajor(DType::kBFloat16, factor.shape), workspace.data()};
  workspace = workspace.subspan(bytes);
  return copy;
}

void RefreshFactor(const CudaCall& call, const TensorView& factor, const TensorView& copy) {
  if (copy.dtype != factor.dtype) RunOn(CopyOp(copy.dtype), call, {factor}, copy);
}

}  // namespace

void RecurrentOp::Run(const CudaCall& call) const {
  const RecurrentSizes sizes(call.inputs[kProjections], call.inputs[kWeight]);
  if (recurrence.has_lengths && sizes.batch > 0) {
    LaunchIndexCheck(call, CheckedIndices(call, 0, MostLength(call) + 1, kLengths));
  }
  const CopyOp copy(Widened(sizes.dtype));
  RunOn(copy, call, {call.inputs[kFirstHidden]}, call.outputs[kLastHidden]);
  if (recurrence.cell == Cell::kLstm) {
    RunOn(copy, call, {call.inputs[kFirstCell]}, call.outputs[kLastCell]);
  }
  if (call.outputs[kGates].size() == 0) return;

  TensorView products{TensorSpec::RowMajor(Widened(sizes.dtype), {sizes.batch, sizes.width})};
  auto for_blas = call.workspace.first(call.workspace.size() - products.bytes());
  products.data = call.workspace.data() + for_blas.size();
  const TensorView weight = RecurrentFactor(call.inputs[kWeight], sizes.GpuWeightBytes(), for_blas);
  const TensorView hidden =
      RecurrentFactor(call.outputs[kLastHidden], sizes.GpuHiddenBytes(), for_blas);
  RefreshFactor(call, call.inputs[kWeight], weight);
  const BlasProduct product{.dtype = sizes.dtype,
                            .batch = 1,
                            .m = sizes.batch,
                            .n = sizes.width,
                            .k = sizes.hidden,
                            .a = {hidden.data, false, sizes.hidden, 0},
                            .b = {weight.data, true, sizes.hidden, 0},
                            .c = products.data,
                            .c_dtype = products.dtype};
  VisitStorage(sizes.dtype, [&]<typename Stored>() {
    for (int64_t step = 0; step < sizes.steps; ++step) {
      if (recurrence.Multiplies(step)) {
        RefreshFactor(call, call.outputs[kLastHidden], hidden);
        call.blas.Multiply(product, for_blas);
      } else {
        RunOn(FillOp(products, 0), call, {}, products);
      }
      LaunchCells(call, CellStep<Stored>(*this, call, step, products.As<Computed<Stored>>()),
                  sizes.batch);
    }
  });
}

void RecurrentGradientOp::Run(const CudaCall& call) const {
  const RecurrentSizes sizes(call.inputs[kGates], call.inputs[kWeight]);
  const CopyOp copy(Widened(sizes.dtype));
  RunOn(copy, call, {call.inputs[kOfLastHidden]}, call.outputs[kOfFirstHidden]);
  if (recurrence.cell == Cell::kLstm) {
    RunOn(copy, call, {call.inputs[kOfLastCell]}, call.outputs[kOfFirstCell]);
  }
  if (call.outputs.size() > kOfStarts) {
    RunOn(CopyOp(sizes.dtype), call, {call.inputs[starts()]}, call.outputs[kOfStarts]);
  }
  if (call.inputs[kGates].size() == 0) return;

  std::span<std::byte> for_blas = call.workspace;
  const TensorView weight = RecurrentFactor(call.inputs[kWeight], sizes.GpuWeightBytes(), for_blas);
  RefreshFactor(call, call.inputs[kWeight], weight);
  BlasProduct product{.dtype = sizes.dtype,
                      .batch = 1,
                      .m = sizes.batch,
                      .n = sizes.hidden,
                      .k = sizes.width,
                      .a = {nullptr, false, sizes.width, 0},
                      .b = {weight.data, false, sizes.hidden, 0},
                      .c = call.outputs[kOfFirstHidden].data,
                      .accumulate = true,
                      .c_dtype = Widened(sizes.dtype)};
  VisitStorage(sizes.dtype, [&]<typename Stored>() {
    for (int64_t step = sizes.steps - 1; step >= 0; --step) {
      const CellGradientStep<Stored> cells(*this, call, step);
      LaunchCells(call, cells, sizes.batch);
      product.a.data = cells.of_products;
      if (recurrence.Multiplies(step)) call.blas.Multiply(product, for_blas);
    }
  });
}

}  // namespace tally::internal
