// ATen's losses.

#include "tally/base/context.h"
#include "tally/exported/aten/call.h"
#include "tally/ops/activation.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/bounds.h"
#include "tally/ops/compare.h"
#include "tally/ops/gather.h"
#include "tally/ops/loss.h"
#include "tally/ops/powers.h"
#include "tally/ops/reduce.h"
#include "tally/ops/views.h"

namespace tally::internal::exported {
namespace {

Reduction ReductionOf(AtenCall& call) {
  const int64_t code = call.Int("reduction", 1);
  return code == 0 ? Reduction::kNone : code == 1 ? Reduction::kMean : Reduction::kSum;
}

bool TakesMean(AtenCall& call) { return ReductionOf(call) == Reduction::kMean; }

NDArray ReducedLosses(AtenCall& call, const NDArray& losses) {
  if (ReductionOf(call) == Reduction::kNone) return losses;
  return TakesMean(call) ? Mean(losses) : Sum(losses);
}

// A loss that is made of several calls would round bfloat16 between them.
NDArray WidePrediction(AtenCall& call) {
  const Override exact(context.autocast, false);
  return call.Operand("self");
}

NDArray ErrorsIn(AtenCall& call) { return WidePrediction(call) - call.Tensor("target"); }

NDArray HuberOfErrors(AtenCall& call, double delta) {
  const NDArray errors = ErrorsIn(call);
  const NDArray near = Clip(errors, -delta, delta);
  return ReducedLosses(call, near * (errors - near / 2));
}

NDArray CrossEntropyLoss(AtenCall& call) {
  return CrossEntropy(call.Self(), call.Tensor("target"),
                      {.weights = call.Has("weight") ? call.Tensor("weight") : NDArray(),
                       .ignored_label = call.Int("ignore_index", -100),
                       .reduction = ReductionOf(call),
                       .label_smoothing = call.Real("label_smoothing", 0)});
}

NDArray NegativeLogLikelihood(AtenCall& call) {
  const NDArray counts = NotEqual(call.Tensor("target"), call.Real("ignore_index", -100));
  const NDArray labels = Where(counts, call.Tensor("target"), 0);
  NDArray weights = As(counts, call.dtype());
  if (call.Has("weight")) weights = weights * Gather(call.Tensor("weight"), 0, labels);
  const NDArray picked = Squeeze(TakeAlongAxis(call.Self(), 1, Unsqueeze(labels, 1)), 1);
  const NDArray losses = Where(counts, -picked, 0) * weights;
  return TakesMean(call) ? Sum(losses) / Sum(weights) : ReducedLosses(call, losses);
}

}  // namespace

void AddLosses(AtenTable& table) {
  table.Add("cross_entropy_loss", CrossEntropyLoss);
  table.Add("nll_loss nll_loss_nd", NegativeLogLikelihood);
  table.Add("mse_loss", [](AtenCall& c) {
    return TakesMean(c) ? MeanSquaredError(c.Self(), c.Operand("target"))
                        : ReducedLosses(c, Pow(ErrorsIn(c), 2));
  });
  table.Add("l1_loss", [](AtenCall& c) {
    return TakesMean(c) ? L1Loss(c.Self(), c.Operand("target"))
                        : ReducedLosses(c, Abs(ErrorsIn(c)));
  });
  table.Add("binary_cross_entropy_with_logits", [](AtenCall& c) {
    if (TakesMean(c)) return BinaryCrossEntropy(c.Self(), c.Operand("target"));
    const NDArray x = WidePrediction(c);
    return ReducedLosses(c, Softplus(x) - x * c.Operand("target"));
  });
  table.Add("huber_loss", [](AtenCall& c) { return HuberOfErrors(c, c.Real("delta", 1)); });
  table.Add("smooth_l1_loss",
            [](AtenCall& c) { return HuberOfErrors(c, c.Real("beta", 1)) / c.Real("beta", 1); });
}

}  // namespace tally::internal::exported
