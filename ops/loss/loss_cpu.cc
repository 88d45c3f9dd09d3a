#include <algorithm>
#include <array>
#include <numeric>
#include <variant>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/common/indices_cpu.h"
#include "tally/ops/loss/loss_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/loss/loss_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/ops/softmax/softmax_rows-inl.h"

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
HWY_NOINLINE double SmoothedLossOfRow(const SmoothedTarget<T>& target, int64_t classes,
                                      const T* row, int64_t label, double largest, double log_sum) {
  using V = LanesOf<T>;
  const auto loss = [=](V v) HWY_ATTR { return V(log_sum) + (V(largest) - v); };
  const auto weighted = [=](V v, V weight) HWY_ATTR { return loss(v) * weight; };
  const double of_all = target.weights != nullptr
                            ? SumOverRow(classes, weighted, row, target.weights)
                            : SumOverRow(classes, loss, row);
  return target.of_label * target.Weight(label) * (log_sum + (largest - row[label])) +
         target.of_each * of_all;
}

// Subtracts `amount` times each class's weight.
template <typename T>
HWY_NOINLINE void SubtractFromClasses(const T* weights, int64_t classes, T amount, T* row) {
  using V = LanesOf<T>;
  if (weights == nullptr) {
    MapRow(classes, [=](V v) HWY_ATTR { return v - V(amount); }, row, row);
  } else {
    MapRow(classes, [=](V v, V w) HWY_ATTR { return v - V(amount) * w; }, row, row, weights);
  }
}

}  // namespace

void RunCrossEntropy(const CpuCall& call, const CrossEntropyForm& form) {
  const TensorView& logits = call.inputs[0];
  const Indices labels(call.inputs[1]);
  const int64_t classes = logits.shape[1];
  VisitFloating(logits.dtype, [&]<typename T>() {
    T* const result = call.outputs[0].As<T>();
    const SmoothedTarget<T> target(call, CrossEntropyOp::kWeights, form.smoothing);
    const auto sum_of = [&](int64_t begin, int64_t end) {
      const T* rows = logits.As<T>() + begin * classes;
      double sum = 0;
      ForEachLogSum(end - begin, classes, rows, [&](int64_t i, double largest, double log_sum) {
        const int64_t label = labels[begin + i];
        const T* row = rows + i * classes;
        double loss = 0;
        if (label != form.ignored) {
          loss = form.smoothing > 0
                     ? SmoothedLossOfRow(target, classes, row, label, largest, log_sum)
                     : log_sum + (largest - row[label]);
        }
        if (form.unrounded) {
          call.outputs[0].As<double>()[begin + i] = loss;
        } else if (form.per_row) {
          result[begin + i] = static_cast<T>(loss);
        }
        sum += loss;
      });
      return sum;
    };
    const double mean = MeanInParts(call.parallel, labels.size(), RowsPerTask(classes), sum_of);
    if (!form.per_row) *result = static_cast<T>(mean);
  });
}

double MeanOfRowLosses(const CpuCall& call, int64_t classes) {
  const auto sum_of = [losses = call.inputs[0].As<double>()](int64_t begin, int64_t end) {
    return std::accumulate(losses + begin, losses + end, 0.0);
  };
  return MeanInParts(call.parallel, call.inputs[0].size(), RowsPerTask(classes), sum_of);
}

void RunCrossEntropyGradient(const CpuCall& call, const CrossEntropyForm& form) {
  const TensorView& logits = call.inputs[0];
  const Indices labels(call.inputs[1]);
  const int64_t classes = logits.shape[1];
  VisitFloating(logits.dtype, [&]<typename T>() {
    const T* of_losses = call.inputs[2].As<T>();
    const T even_share = *of_losses / static_cast<T>(form.RowsOfMean(logits));
    const SmoothedTarget<T> target(call, CrossEntropyGradientOp::kWeights, form.smoothing);
    const double spread =
        form.weighted
            ? target.of_each * std::accumulate(target.weights, target.weights + classes, 0.0)
            : 0;
    call.parallel.ForRanges(labels.size(), RowsPerTask(classes), [&](int64_t begin, int64_t end) {
      const auto share = [&](int64_t i) {
        return form.per_row ? of_losses[begin + i] : even_share;
      };
      // The softmax is scaled to the target's mass, which is one without weights.
      const auto total = [&](int64_t i) {
        if (!form.weighted || labels[begin + i] == form.ignored) return share(i);
        return share(i) *
               static_cast<T>(target.of_label * target.Weight(labels[begin + i]) + spread);
      };
      T* const rows = call.outputs[0].As<T>() + begin * classes;
      SoftmaxOfRows(end - begin, classes, logits.As<T>() + begin * classes, total, rows);
      for (int64_t i = 0; i < end - begin; ++i) {
        if (const int64_t label = labels[begin + i]; label == form.ignored) {
          std::fill_n(rows + i * classes, classes, T{0});
        } else if (form.smoothing > 0) {
          SubtractFromClasses(target.weights, classes, share(i) * target.of_each,
                              rows + i * classes);
          rows[i * classes + label] -= share(i) * target.of_label * target.Weight(label);
        } else {
          rows[i * classes + label] -= share(i);
        }
      }
    });
  });
}

template <typename Formula>
void RunMeanLoss(const CpuCall& call, Formula term) {
  const TensorView& prediction = call.inputs[0];
  VisitFloating(prediction.dtype, [&]<typename T>() {
    const auto sum_of = [&](int64_t begin, int64_t end) {
      return SumOverRow(end - begin, term, prediction.As<T>() + begin,
                        call.inputs[1].As<T>() + begin);
    };
    *call.outputs[0].As<T>() =
        static_cast<T>(MeanInParts(call.parallel, prediction.size(), kTaskElements, sum_of));
  });
}

template <typename Slopes>
void RunMeanLossGradient(const CpuCall& call, Slopes slopes, bool of_target, int64_t terms) {
  const TensorView& prediction = call.inputs[0];
  VisitFloating(prediction.dtype, [&]<typename T>() {
    const double share = *call.inputs[2].As<T>() / static_cast<double>(terms);
    const auto gradient = [=]<typename V>(V value, V target)
                              HWY_ATTR { return slopes(value, target, of_target) * V(share); };
    call.parallel.ForRanges(prediction.size(), kTaskElements, [&](int64_t begin, int64_t end) {
      MapRow(end - begin, gradient, call.outputs[0].As<T>() + begin, prediction.As<T>() + begin,
             call.inputs[1].As<T>() + begin);
    });
  });
}

// HWY_EXPORT takes no templates.
using AnyLoss = std::variant<SquaredErrorFormula, AbsoluteErrorFormula, BinaryCrossEntropyFormula,
                             HuberFormula>;
using AnySlopes = std::variant<SquaredErrorFormula::Slopes, AbsoluteErrorFormula::Slopes,
                               BinaryCrossEntropyFormula::Slopes, HuberFormula::Slopes>;

void RunAnyLoss(const CpuCall& call, const AnyLoss& loss) {
  std::visit([&](auto term) { RunMeanLoss(call, term); }, loss);
}

void RunAnyLossGradient(const CpuCall& call, const AnySlopes& any, bool of_target, int64_t terms) {
  std::visit([&](auto slopes) { RunMeanLossGradient(call, slopes, of_target, terms); }, any);
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(RunCrossEntropy);
HWY_EXPORT(MeanOfRowLosses);
HWY_EXPORT(RunCrossEntropyGradient);
HWY_EXPORT(RunAnyLoss);
HWY_EXPORT(RunAnyLossGradient);

void CrossEntropyOp::Run(const CpuCall& call) const {
  RequireIndicesWithin(0, call.inputs[0].shape[1], *this, call, /*input=*/1, form.ignored);
  HWY_DYNAMIC_DISPATCH(RunCrossEntropy)(call, form);
}

void CrossEntropyMeanOp::Run(const CpuCall& call) const {
  const double mean = HWY_DYNAMIC_DISPATCH(MeanOfRowLosses)(call, classes);
  VisitFloating(dtype, [&]<typename T>() { *call.outputs[0].As<T>() = static_cast<T>(mean); });
}

void CrossEntropyGradientOp::Run(const CpuCall& call) const {
  RequireIndicesWithin(0, call.inputs[0].shape[1], *this, call, /*input=*/1, form.ignored);
  HWY_DYNAMIC_DISPATCH(RunCrossEntropyGradient)(call, form);
}

template <typename Formula>
void MeanLossOp<Formula>::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunAnyLoss)(call, term);
}

template <typename Slopes>
void MeanLossGradientOp<Slopes>::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunAnyLossGradient)(call, slopes, of_target, Terms(call.inputs[0]));
}

template void MeanLossOp<SquaredErrorFormula>::Run(const CpuCall&) const;
template void MeanLossGradientOp<SquaredErrorFormula::Slopes>::Run(const CpuCall&) const;
template void MeanLossOp<AbsoluteErrorFormula>::Run(const CpuCall&) const;
template void MeanLossGradientOp<AbsoluteErrorFormula::Slopes>::Run(const CpuCall&) const;
template void MeanLossOp<BinaryCrossEntropyFormula>::Run(const CpuCall&) const;
template void MeanLossGradientOp<BinaryCrossEntropyFormula::Slopes>::Run(const CpuCall&) const;
template void MeanLossOp<HuberFormula>::Run(const CpuCall&) const;
template void MeanLossGradientOp<HuberFormula::Slopes>::Run(const CpuCall&) const;

}  // namespace tally::internal
#endif
