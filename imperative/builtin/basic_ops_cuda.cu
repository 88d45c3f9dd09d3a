#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/builtin/elementwise.cuh"

namespace tally::internal {
namespace {

template <typename T>
struct Constant {
  __device__ T operator()() const { return value; }

  T value;
};

template <typename To>
struct Conversion {
  template <typename From>
  __device__ To operator()(From value) const {
    return Convert<To>(value);
  }
};

template <typename To>
void CopyAs(const CudaCall& call) {
  VisitDType(call.inputs[0].dtype,
             [&]<typename From>() { MapElements<To, From, 1>(call, Conversion<To>()); });
}

}  // namespace

void FillOp::Run(const CudaCall& call) const {
  VisitDType(spec.dtype,
             [&]<typename T>() { MapElements<T, T, 0>(call, Constant<T>{static_cast<T>(value)}); });
}

void CopyOp::Run(const CudaCall& call) const {
  VisitDType(dtype, [&]<typename To>() { CopyAs<To>(call); });
}

template void Elementwise<AddFormula>::Run(const CudaCall&) const;

}  // namespace tally::internal
