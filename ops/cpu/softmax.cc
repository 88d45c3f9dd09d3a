#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/softmax_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/cpu/softmax.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/ops/cpu/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

// Calls `body.operator()<T>(offset, length)` for each row of the output.
template <typename Body>
void ForEachRow(const CpuCall& call, const Body& body) {
  const TensorView& result = call.outputs[0];
  if (result.size() == 0) return;
  const int64_t length = result.shape[-1];
  VisitFloating(result.dtype, [&]<typename T>() {
    call.parallel.ForRanges(result.size(), RowsPerTask(length) * length,
                            [&](int64_t begin, int64_t end) {
                              for (int64_t offset = begin; offset < end; offset += length) {
                                body.template operator()<T>(offset, length);
                              }
                            });
  });
}

}  // namespace

void RunSoftmax(const CpuCall& call) {
  ForEachRow(call, [&]<typename T>(int64_t offset, int64_t length) {
    SoftmaxOfRow(length, call.inputs[0].As<T>() + offset, 1, call.outputs[0].As<T>() + offset);
  });
}

void RunSoftmaxGradient(const CpuCall& call) {
  ForEachRow(call, [&]<typename T>(int64_t offset, int64_t length) {
    const T* gradient = call.inputs[0].As<T>() + offset;
    const T* softmax = call.inputs[1].As<T>() + offset;
    const auto product = [](auto g, auto y) HWY_ATTR { return g * y; };
    const double mean = SumOverRow(length, product, gradient, softmax);
    const auto centered = [mean]<typename V>(V g, V y) HWY_ATTR { return (g - V(mean)) * y; };
    MapRow(length, centered, call.outputs[0].As<T>() + offset, gradient, softmax);
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(RunSoftmax);
HWY_EXPORT(RunSoftmaxGradient);

void SoftmaxOp::Run(const CpuCall& call) const { HWY_DYNAMIC_DISPATCH(RunSoftmax)(call); }

void SoftmaxGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunSoftmaxGradient)(call);
}

}  // namespace tally::internal
#endif
