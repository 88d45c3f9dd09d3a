#include "tally/backend/cuda/map.cuh"
#include "tally/imperative/builtin/elementwise.cuh"
#include "tally/ops/elementwise/compare_op.h"
#include "tally/ops/elementwise/formulas.h"

namespace tally::internal {
namespace {

struct Choice {
  template <typename T>
  __device__ T operator()(bool condition, T a, T b) const {
    return condition ? a : b;
  }
};

}  // namespace

void CompareOp::Run(const CudaCall& call) const {
  VisitOrdered(call.inputs[0].dtype, [&]<typename T>() {
    if (number) return MapElements<bool, T, 1>(call, RelationTo<T>(relation, *number));
    MapElements<bool, T, 2>(call, relation);
  });
}

void WhereOp::Run(const CudaCall& call) const {
  VisitOrdered(call.outputs[0].dtype,
               [&]<typename T>() { MapElements<T, T, 3, /*First=*/bool>(call, Choice()); });
}

#define TALLY_CUDA_KERNEL(Formula) template void Elementwise<Formula>::Run(const CudaCall&) const;
TALLY_FOR_EACH_FORMULA(TALLY_CUDA_KERNEL)

}  // namespace tally::internal
