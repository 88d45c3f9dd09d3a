#include "tally/ops/common/indices.cuh"
#include "tally/ops/random/multinomial_op.h"

namespace tally::internal {
namespace {

struct DrawPlan {
  int64_t rows;
  int64_t length;
  int64_t count;
  int64_t offset;
  bool replaces;
};

// A block takes a row. Without replacement each draw changes the tree, so one thread makes them
// all.
template <typename T>
__global__ void MultinomialKernel(const T* weights, const RandomKey* key, DrawPlan plan, T* nodes,
                                  int64_t* result) {
  const int drawers = plan.replaces ? kBlockThreads : 1;
  for (int64_t row = blockIdx.x; row < plan.rows; row += gridDim.x) {
    const SumTree<T> tree{nodes + 2 * row * plan.length, plan.length};
    for (int64_t i = threadIdx.x; i < plan.length; i += kBlockThreads) {
      tree.SetLeaf(i, weights[row * plan.length + i]);
    }
    __syncthreads();
    for (int64_t end = plan.length; end > 1; end = (end + 1) / 2) {
      for (int64_t node = (end + 1) / 2 + threadIdx.x; node < end; node += kBlockThreads) {
        tree.AddUp(node);
      }
      __syncthreads();
    }
    if (static_cast<int>(threadIdx.x) >= drawers) continue;
    for (int64_t i = row * plan.count + threadIdx.x; i < (row + 1) * plan.count; i += drawers) {
      result[i] = tree.Draw(Philox(*key, plan.offset + i), plan.replaces);
    }
  }
}

}  // namespace

void MultinomialOp::Run(const CudaCall& call) const {
  const TensorView& weights = call.inputs[0];
  if (weights.size() == 0) return;
  const int64_t length = weights.shape[-1];
  const DrawPlan plan{weights.size() / length, length, count, offset, replaces};
  VisitFloating(weights.dtype, [&]<typename T>() {
    LaunchKernel(call, MultinomialKernel<T>, BlocksFor(plan.rows, 1), kBlockThreads,
                 weights.As<const T>(), call.inputs[1].As<const RandomKey>(), plan,
                 reinterpret_cast<T*>(call.workspace.data()), call.outputs[0].As<int64_t>());
  });
  CudaCall check = call;
  check.inputs = call.outputs;
  LaunchIndexCheck(call, CheckedIndices(check, 0, length, /*input=*/0));
}

}  // namespace tally::internal
