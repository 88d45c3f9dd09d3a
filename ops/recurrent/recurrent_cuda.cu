// Each step is a product by cuBLAS and one kernel.

#include "tally/backend/cuda/blas.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/threads.cuh"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/indices.cuh"
#include "tally/ops/recurrent/recurrent_cells.h"

namespace tally::internal {
namespace {

template <typename T, typename Step>
__global__ void CellKernel(Step step, int64_t batch) {
  for (int64_t i = ThreadInGrid(); i < batch * step.size; i += ThreadsInGrid()) {
    step(OneLane<T>(), i / step.size, i % step.size);
  }
}

template <typename T, typename Step>
void LaunchCells(const CudaCall& call, const Step& step, int64_t batch) {
  LaunchKernel(call, CellKernel<T, Step>, BlocksFor(batch * step.size), kBlockThreads, step, batch);
}

__global__ void CheckLengthsKernel(CheckedIndices lengths) { lengths.ReportFirstBad(); }

}  // namespace

void RecurrentOp::Run(const CudaCall& call) const {
  const RecurrentSizes sizes(call.inputs[kProjections], call.inputs[kWeight]);
  if (recurrence.has_lengths && sizes.batch > 0) {
    LaunchKernel(call, CheckLengthsKernel, 1, kBlockThreads,
                 CheckedIndices(call, 0, MostLength(call) + 1, kLengths));
  }
  const CopyOp copy(sizes.dtype);
  RunOn(copy, call, {call.inputs[kFirstHidden]}, call.outputs[kLastHidden]);
  if (recurrence.cell == Cell::kLstm) {
    RunOn(copy, call, {call.inputs[kFirstCell]}, call.outputs[kLastCell]);
  }
  if (call.outputs[kGates].size() == 0) return;

  TensorView products{TensorSpec::RowMajor(sizes.dtype, {sizes.batch, sizes.width})};
  const auto for_blas = call.workspace.first(call.workspace.size() - products.bytes());
  products.data = call.workspace.data() + for_blas.size();
  const BlasProduct product{.dtype = sizes.dtype,
                            .batch = 1,
                            .m = sizes.batch,
                            .n = sizes.width,
                            .k = sizes.hidden,
                            .a = {call.outputs[kLastHidden].data, false, sizes.hidden, 0},
                            .b = {call.inputs[kWeight].data, true, sizes.hidden, 0},
                            .c = products.data};
  VisitFloating(sizes.dtype, [&]<typename T>() {
    for (int64_t step = 0; step < sizes.steps; ++step) {
      if (recurrence.Multiplies(step)) {
        call.blas.Multiply(product, for_blas);
      } else {
        RunOn(FillOp(products, 0), call, {}, products);
      }
      LaunchCells<T>(call, CellStep<T>(*this, call, step, products.As<T>()), sizes.batch);
    }
  });
}

void RecurrentGradientOp::Run(const CudaCall& call) const {
  const RecurrentSizes sizes(call.inputs[kGates], call.inputs[kWeight]);
  const CopyOp copy(sizes.dtype);
  RunOn(copy, call, {call.inputs[kOfLastHidden]}, call.outputs[kOfFirstHidden]);
  if (recurrence.cell == Cell::kLstm) {
    RunOn(copy, call, {call.inputs[kOfLastCell]}, call.outputs[kOfFirstCell]);
  }
  if (call.outputs.size() > kOfStarts) {
    RunOn(copy, call, {call.inputs[starts()]}, call.outputs[kOfStarts]);
  }
  if (call.inputs[kGates].size() == 0) return;

  BlasProduct product{.dtype = sizes.dtype,
                      .batch = 1,
                      .m = sizes.batch,
                      .n = sizes.hidden,
                      .k = sizes.width,
                      .a = {nullptr, false, sizes.width, 0},
                      .b = {call.inputs[kWeight].data, false, sizes.hidden, 0},
                      .c = call.outputs[kOfFirstHidden].data,
                      .accumulate = true};
  VisitFloating(sizes.dtype, [&]<typename T>() {
    for (int64_t step = sizes.steps - 1; step >= 0; --step) {
      const CellGradientStep<T> cells(*this, call, step);
      LaunchCells<T>(call, cells, sizes.batch);
      product.a.data = cells.of_products;
      if (recurrence.Multiplies(step)) call.blas.Multiply(product, call.workspace);
    }
  });
}

}  // namespace tally::internal
