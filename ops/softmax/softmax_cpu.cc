#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/softmax/softmax_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/softmax/softmax_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/ops/softmax/softmax_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

// Calls `body.operator()<T>(offset, rows, length)` for ranges of the output's rows.
template <typename Body>
void ForRangesOfRows(const CpuCall& call, const Body& body) {
  const TensorView& result = call.outputs[0];
  if (result.size() == 0) return;
  const int64_t length = result.shape[-1];
  VisitFloating(result.dtype, [&]<typename T>() {
    call.parallel.ForRanges(result.size() / length, RowsPerTask(length),
                            [&](int64_t begin, int64_t end) {
                              body.template operator()<T>(begin * length, end - begin, length);
                            });
  });
}

// Calls `body.operator()<T>(offset, length)` for each row of the output.
template <typename Body>
void ForEachRow(const CpuCall& call, const Body& body) {
  ForRangesOfRows(call, [&]<typename T>(int64_t offset, int64_t rows, int64_t length) {
    for (int64_t row = 0; row < rows; ++row)
      body.template operator()<T>(offset + row * length, length);
  });
}

}  // namespace

void RunSoftmax(const CpuCall& call) {
  ForRangesOfRows(call, [&]<typename T>(int64_t offset, int64_t rows, int64_t length) {
    SoftmaxOfRows(
        rows, length, call.inputs[0].As<T>() + offset, [](int64_t /*row*/) { return 1.0; },
        call.outputs[0].As<T>() + offset);
  });
}

void RunLogSoftmax(const CpuCall& call) {
  ForRangesOfRows(call, [&]<typename T>(int64_t offset, int64_t rows, int64_t length) {
    const T* x = call.inputs[0].As<T>() + offset;
    T* result = call.outputs[0].As<T>() + offset;
    ForEachLogSum(rows, length, x, [&](int64_t row, double largest, double log_sum) {
      const auto shifted = [=]<typename V>(V v) HWY_ATTR { return v - V(largest) - V(log_sum); };
      MapRow(length, shifted, result + row * length, x + row * length);
    });
  });
}

void RunLogSoftmaxGradient(const CpuCall& call) {
  ForEachRow(call, [&]<typename T>(int64_t offset, int64_t length) {
    const T* gradient = call.inputs[0].As<T>() + offset;
    const double sum = SumOverRow(length, [](auto g) HWY_ATTR { return g; }, gradient);
    const auto centered = [sum]<typename V>(V g, V y) HWY_ATTR { return g - Exp(y) * V(sum); };
    MapRow(length, centered, call.outputs[0].As<T>() + offset, gradient,
           call.inputs[1].As<T>() + offset);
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
HWY_EXPORT(RunLogSoftmax);
HWY_EXPORT(RunLogSoftmaxGradient);

void SoftmaxOp::Run(const CpuCall& call) const { HWY_DYNAMIC_DISPATCH(RunSoftmax)(call); }

void SoftmaxGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunSoftmaxGradient)(call);
}

void LogSoftmaxOp::Run(const CpuCall& call) const { HWY_DYNAMIC_DISPATCH(RunLogSoftmax)(call); }

void LogSoftmaxGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunLogSoftmaxGradient)(call);
}

}  // namespace tally::internal
#endif
