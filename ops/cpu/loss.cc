#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/base/message.h"
#include "tally/ops/cpu/indices.h"
#include "tally/ops/loss_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/cpu/loss.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/ops/cpu/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

// The mean of `size` terms, which `sum_of` adds up in ranges that do not depend on the threads.
double MeanInParts(const Parallel& parallel, int64_t size, int64_t min_grain,
                   absl::FunctionRef<double(int64_t begin, int64_t end)> sum_of) {
  constexpr int64_t kMaxParts = 64;
  const int64_t grain = std::max(min_grain, (size + kMaxParts - 1) / kMaxParts);
  std::array<double, kMaxParts> sums{};
  parallel.ForRanges(size, grain,
                     [&](int64_t begin, int64_t end) { sums[begin / grain] = sum_of(begin, end); });
  return std::accumulate(sums.begin(), sums.end(), 0.0) / static_cast<double>(size);
}

template <typename T>
double CrossEntropyOfRow(int64_t classes, const T* logits, int64_t label) {
  const double largest = MaxOfRow(classes, logits);
  const auto exponential = [largest]<typename V>(V v) HWY_ATTR { return Exp(v - V(largest)); };
  return std::log(SumOverRow(classes, exponential, logits)) + (largest - logits[label]);
}

}  // namespace

void RunCrossEntropy(const CpuCall& call) {
  const TensorView& logits = call.inputs[0];
  const Indices labels(call.inputs[1]);
  const int64_t classes = logits.shape[1];
  RequireIndicesWithin(0, classes, CrossEntropyOp(), call);
  VisitFloating(logits.dtype, [&]<typename T>() {
    const auto sum_of = [&](int64_t begin, int64_t end) {
      double sum = 0;
      for (int64_t row = begin; row < end; ++row) {
        sum += CrossEntropyOfRow(classes, logits.As<T>() + row * classes, labels[row]);
      }
      return sum;
    };
    *call.outputs[0].As<T>() =
        static_cast<T>(MeanInParts(call.parallel, labels.size(), RowsPerTask(classes), sum_of));
  });
}

void RunCrossEntropyGradient(const CpuCall& call) {
  const TensorView& logits = call.inputs[0];
  const Indices labels(call.inputs[1]);
  const int64_t classes = logits.shape[1];
  RequireIndicesWithin(0, classes, CrossEntropyOp(), call);
  VisitFloating(logits.dtype, [&]<typename T>() {
    const T share = *call.inputs[2].As<T>() / static_cast<T>(labels.size());
    call.parallel.ForRanges(labels.size(), RowsPerTask(classes), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        T* gradient = call.outputs[0].As<T>() + row * classes;
        SoftmaxOfRow(classes, logits.As<T>() + row * classes, share, gradient);
        gradient[labels[row]] -= share;
      }
    });
  });
}

template <typename Formula>
void RunMeanLoss(const CpuCall& call) {
  const TensorView& prediction = call.inputs[0];
  VisitFloating(prediction.dtype, [&]<typename T>() {
    const auto sum_of = [&](int64_t begin, int64_t end) {
      return SumOverRow(end - begin, Formula(), prediction.As<T>() + begin,
                        call.inputs[1].As<T>() + begin);
    };
    *call.outputs[0].As<T>() =
        static_cast<T>(MeanInParts(call.parallel, prediction.size(), kTaskElements, sum_of));
  });
}

template <typename Slopes>
void RunMeanLossGradient(const CpuCall& call, bool of_target) {
  const TensorView& prediction = call.inputs[0];
  VisitFloating(prediction.dtype, [&]<typename T>() {
    const double share = *call.inputs[2].As<T>() / static_cast<double>(prediction.size());
    const auto gradient = [share, of_target]<typename V>(V value, V target)
                              HWY_ATTR { return Slopes()(value, target, of_target) * V(share); };
    call.parallel.ForRanges(prediction.size(), kTaskElements, [&](int64_t begin, int64_t end) {
      MapRow(end - begin, gradient, call.outputs[0].As<T>() + begin, prediction.As<T>() + begin,
             call.inputs[1].As<T>() + begin);
    });
  });
}

// HWY_EXPORT takes no templates.
void RunSquaredError(const CpuCall& call) { RunMeanLoss<SquaredErrorFormula>(call); }
void RunBinaryCrossEntropy(const CpuCall& call) { RunMeanLoss<BinaryCrossEntropyFormula>(call); }

void RunSquaredErrorGradient(const CpuCall& call, bool of_target) {
  RunMeanLossGradient<SquaredErrorFormula::Slopes>(call, of_target);
}

void RunBinaryCrossEntropyGradient(const CpuCall& call, bool of_target) {
  RunMeanLossGradient<BinaryCrossEntropyFormula::Slopes>(call, of_target);
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(RunCrossEntropy);
HWY_EXPORT(RunCrossEntropyGradient);
HWY_EXPORT(RunSquaredError);
HWY_EXPORT(RunSquaredErrorGradient);
HWY_EXPORT(RunBinaryCrossEntropy);
HWY_EXPORT(RunBinaryCrossEntropyGradient);

void CrossEntropyOp::Run(const CpuCall& call) const { HWY_DYNAMIC_DISPATCH(RunCrossEntropy)(call); }

void CrossEntropyGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunCrossEntropyGradient)(call);
}

template <>
void MeanLossOp<SquaredErrorFormula>::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunSquaredError)(call);
}

template <>
void MeanLossGradientOp<SquaredErrorFormula::Slopes>::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunSquaredErrorGradient)(call, of_target);
}

template <>
void MeanLossOp<BinaryCrossEntropyFormula>::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunBinaryCrossEntropy)(call);
}

template <>
void MeanLossGradientOp<BinaryCrossEntropyFormula::Slopes>::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunBinaryCrossEntropyGradient)(call, of_target);
}

}  // namespace tally::internal
#endif
