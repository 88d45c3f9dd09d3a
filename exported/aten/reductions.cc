// ATen's operators that work along axes.

#include <cmath>
#include <numeric>

#include "tally/base/message.h"
#include "tally/exported/aten/call.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/bounds.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/compare.h"
#include "tally/ops/gather.h"
#include "tally/ops/powers.h"
#include "tally/ops/reduce.h"
#include "tally/ops/softmax.h"
#include "tally/ops/sort.h"
#include "tally/ops/views.h"

namespace tally::internal::exported {
namespace {

// No axes stand for all.
std::vector<int> ReducedAxisList(std::vector<int> axes, const NDArray& x) {
  if (!axes.empty()) return axes;
  axes.resize(x.shape().rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes ReducedAxes(AtenCall& call, const NDArray& x) {
  const Axes axes = ReducedAxisList(call.AxisList("dim"), x);
  return call.Flag("keepdim") ? KeepAxes(axes) : axes;
}

template <NDArray (*kReduce)(const NDArray&, const Axes&, const Name&)>
NDArray Reduced(AtenCall& call) {
  const NDArray x = call.Operand("self");
  return kReduce(x, ReducedAxes(call, x), {});
}

template <NDArray (*kSpread)(const NDArray&, const Axes&, double, const Name&)>
NDArray Spread(AtenCall& call) {
  const double correction = call.Real("correction", call.Real("unbiased", 1));
  return kSpread(call.Self(), ReducedAxes(call, call.Self()), correction, {});
}

template <NDArray (*kPosition)(const NDArray&, int, const Name&)>
NDArray Position(AtenCall& call) {
  const bool keeps = call.Flag("keepdim");
  if (!call.Has("dim")) return kPosition(Reshape(call.Self(), {-1}), 0, {});
  const NDArray positions = kPosition(call.Self(), call.Axis("dim"), {});
  return keeps ? Unsqueeze(positions, call.Axis("dim")) : positions;
}

// Of two tensors, of all of one, or along an axis, where only the first extreme gets a gradient.
template <NDArray (*kOfPair)(const NDArray&, const NDArray&, const Name&),
          NDArray (*kOfAll)(const NDArray&, const Name&),
          NDArray (*kPosition)(const NDArray&, int, const Name&)>
std::vector<NDArray> Extreme(AtenCall& call) {
  if (call.Has("other")) return {kOfPair(call.Operand("self"), call.Operand("other"), {})};
  if (!call.Has("dim")) return {kOfAll(call.Self(), {})};
  const int axis = call.Axis("dim");
  const NDArray positions = Unsqueeze(kPosition(call.Self(), axis, {}), axis);
  const NDArray values = TakeAlongAxis(call.Self(), axis, positions);
  if (call.Flag("keepdim")) return {values, positions};
  return {Squeeze(values, axis), Squeeze(positions, axis)};
}

NDArray Norm(AtenCall& call) {
  const NDArray x = call.Operand("self");
  const Axes axes = ReducedAxes(call, x);
  const double order = call.Real("ord", call.Real("p", 2));
  if (order == INFINITY) return Max(Abs(x), axes);
  if (order == 1) return Sum(Abs(x), axes);
  if (!(order > 0)) Reject("the order is ", order, ", but must be positive");
  const NDArray sum = Sum(Pow(order == 2 ? x : Abs(x), order), axes);
  // At zero, PyTorch's gradient is zero and the root's is infinite.
  const NDArray is_zero = Equal(sum, 0);
  return Where(is_zero, 0, Pow(Where(is_zero, 1, sum), 1 / order));
}

// The axis and the norms are those of the operands after broadcasting.
NDArray CosineSimilarity(AtenCall& call) {
  const Shape both = BroadcastShapes(call.Tensor("x1").shape(), call.Tensor("x2").shape());
  const int axis = both.ResolveAxis(call.Axis("dim", 1));
  const double least = call.Real("eps", 1e-8);
  const auto unit = [&](NDArray x) {
    while (x.shape().rank() < both.rank()) x = Unsqueeze(x, 0);
    x = BroadcastTo(x, ReplaceAxis(x.shape(), axis, {both[axis]}));
    return x / Sqrt(Maximum(Sum(x * x, KeepAxes(axis)), least * least));
  };
  const NDArray first = unit(call.Tensor("x1"));
  return Sum(first * unit(call.Tensor("x2")), axis);
}

// Here -1 is not the last axis: it asks for one norm of the whole weight.
NDArray WeightNorm(AtenCall& call) {
  const NDArray direction = call.Tensor("v");
  std::vector<int> others = ReducedAxisList({}, direction);
  if (const int axis = call.Axis("dim", 0); axis != -1) {
    std::erase(others, direction.shape().ResolveAxis(axis));
  }
  return direction * (call.Tensor("g") / Sqrt(Sum(direction * direction, KeepAxes(others))));
}

NDArray LogSumExp(AtenCall& call) {
  const NDArray x = call.Operand("self");
  const std::vector<int> axes = ReducedAxisList(call.AxisList("dim"), x);
  const NDArray most = Max(x.Detach(), KeepAxes(axes));
  const NDArray shift = Where(Equal(Abs(most), INFINITY), 0, most);
  const NDArray result = Log(Sum(Exp(x - shift), KeepAxes(axes))) + shift;
  return call.Flag("keepdim") ? result : Squeeze(result, axes);
}

SortOrder OrderOf(bool descending) {
  return descending ? SortOrder::kDescending : SortOrder::kAscending;
}

Sorted SortedSelf(AtenCall& call) {
  call.Ignore("stable");
  return Sort(call.Self(), call.Axis("dim", -1), OrderOf(call.Flag("descending")));
}

std::vector<NDArray> Both(const Sorted& sorted) { return {sorted.values, sorted.indices}; }

}  // namespace

void AddReductions(AtenTable& table) {
  table.Add("sum", Reduced<Sum>);
  table.Add("mean", Reduced<Mean>);
  table.Add("amax any", Reduced<tally::Max>);
  table.Add("amin all", Reduced<tally::Min>);
  table.Add("var", Spread<Variance>);
  table.Add("std", Spread<Std>);
  table.Add("argmax", Position<ArgMax>);
  table.Add("argmin", Position<ArgMin>);
  table.Add("max", Extreme<Maximum, tally::Max, ArgMax>);
  table.Add("min", Extreme<Minimum, tally::Min, ArgMin>);
  table.Add("linalg_vector_norm norm", Norm);
  table.Add("linalg_norm", [](AtenCall& c) {
    const size_t axes = ReducedAxisList(c.AxisList("dim"), c.Self()).size();
    if (c.Has("ord") && axes != 1) Reject("a matrix's norm must have the default order");
    return Norm(c);
  });
  table.Add("logsumexp", LogSumExp);
  table.Add("cosine_similarity", CosineSimilarity);
  table.Add("_weight_norm", WeightNorm);
  table.Add("cumsum", [](AtenCall& c) { return CumSum(c.Operand("self"), c.Axis("dim")); });
  table.Add("softmax _softmax",
            [](AtenCall& c) { return Softmax(c.Operand("self"), c.Axis("dim")); });
  table.Add("log_softmax _log_softmax",
            [](AtenCall& c) { return LogSoftmax(c.Operand("self"), c.Axis("dim")); });
  table.Add("topk", [](AtenCall& c) {
    c.Ignore("sorted");
    return Both(TopK(c.Self(), c.Int("k"), c.Axis("dim", -1), OrderOf(c.Flag("largest", true))));
  });
  table.Add("sort", [](AtenCall& c) { return Both(SortedSelf(c)); });
  table.Add("argsort", [](AtenCall& c) { return SortedSelf(c).indices; });
}

}  // namespace tally::internal::exported
