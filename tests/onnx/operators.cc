// Products, reductions, norms and losses, and the table of all mappings.

#include <map>
#include <numeric>
#include <stdexcept>

#include "tests/onnx/node.h"

namespace tally::testing {
namespace {

NDArray OnnxGemm(OnnxNode& node) {
  node.PassOver("broadcast");
  const NDArray a = node.Get("transA", 0) != 0 ? Transpose(node[0]) : node[0];
  const NDArray b = node.Get("transB", 0) != 0 ? Transpose(node[1]) : node[1];
  const NDArray product = MatMul(a, b) * node.Get("alpha", 1.0);
  const double beta = node.Get("beta", 1.0);
  return node.HasInput(2) ? product + node[2] * beta : product;
}

NDArray OnnxArgExtreme(OnnxNode& node, decltype(&ArgMax) find) {
  const NDArray& x = node[0];
  const int axis = OnnxAxis(node, 0);
  const NDArray found =
      node.Get("select_last_index", 0) != 0
          ? static_cast<double>(x.shape()[axis] - 1) - find(Flip(x, axis), axis, {})
          : find(x, axis, {});
  return node.Get("keepdims", 1) != 0 ? Unsqueeze(found, axis) : found;
}

NDArray OnnxHardmax(OnnxNode& node) {
  const int axis = OnnxAxis(node, -1);
  const NDArray first = Unsqueeze(ArgMax(node[0], axis), axis);
  return PutAlongAxis(ZerosLike(node[0]), axis, first, Ones(first.device(), {}));
}

NDArray OnnxCumSum(OnnxNode& node) {
  const int axis = node[1].ToVector<int>().at(0);
  const bool reverse = node.Get("reverse", 0) != 0;
  const NDArray x = reverse ? Flip(node[0], axis) : node[0];
  NDArray sums = Cast(CumSum(x, axis), x.dtype());
  if (node.Get("exclusive", 0) != 0) sums = sums - x;
  return reverse ? Flip(sums, axis) : sums;
}

NDArray OnnxTopK(OnnxNode& node) {
  node.PassOver("sorted");
  const Sorted top =
      TopK(node[0], node[1].ToVector<int64_t>().at(0), node.Get("axis", -1),
           node.Get("largest", 1) != 0 ? SortOrder::kDescending : SortOrder::kAscending);
  node.later_outputs = {top.indices};
  return top.values;
}

using OnnxReduction = NDArray (*)(const NDArray&, const Axes&, const Name&);

// `identity` is the result for an empty set, if Tally's function refuses one.
NDArray OnnxReduce(OnnxNode& node, OnnxReduction reduce, std::optional<double> identity = {}) {
  NDArray x = node[0];
  auto axes = node.HasInput(1) ? node[1].ToVector<int>() : node.Get("axes", std::vector<int>());
  const bool keep = node.Get("keepdims", 1) != 0;
  if (node.Get("noop_with_empty_axes", 0) != 0 && axes.empty()) return x;
  if (axes.empty()) axes = OnnxAllAxes(x);
  if (identity && x.shape().num_elements() == 0) {
    OnnxInts dims = OnnxDims(x);
    for (const int axis : axes) dims[axis < 0 ? axis + dims.size() : axis] = 1;
    x = Full(x.device(), Shape(dims), *identity, x.dtype());
  }
  return Cast(reduce(x, keep ? KeepAxes(axes) : Axes(axes), {}), x.dtype());
}

// The sum of other values in the place of the node's first input.
NDArray OnnxSumOf(OnnxNode& node, const NDArray& values) {
  node.inputs[0] = values;
  return OnnxReduce(node, Sum);
}

// Before opset 13, all the axes from `axis` on count as one.
NDArray OnnxSoftmax(OnnxNode& node, NDArray (*softmax)(const NDArray&, int, const Name&)) {
  if (node.opset >= 13) return softmax(node[0], OnnxAxis(node, -1), {});
  OnnxInts dims = OnnxDims(node[0]);
  dims.resize(OnnxAxis(node, 1));
  dims.push_back(-1);
  return Reshape(softmax(Reshape(node[0], Shape(dims)), -1, {}), node[0].shape());
}

CrossEntropyOptions OnnxLossOptions(OnnxNode& node) {
  const std::map<std::string, Reduction> reductions = {
      {"none", Reduction::kNone}, {"mean", Reduction::kMean}, {"sum", Reduction::kSum}};
  CrossEntropyOptions options = {.reduction =
                                     reductions.at(node.Get<std::string>("reduction", "mean"))};
  if (node.HasInput(2)) options.weights = node[2];
  if (node.attributes.contains("ignore_index")) options.ignored_label = node.Get("ignore_index", 0);
  return options;
}

NDArray OnnxCrossEntropy(OnnxNode& node) {
  node.later_outputs = {LogSoftmax(node[0], 1)};
  return CrossEntropy(node[0], node[1], OnnxLossOptions(node));
}

NDArray OnnxLikelihoodLoss(OnnxNode& node) {
  const CrossEntropyOptions options = OnnxLossOptions(node);
  const NDArray counts = NotEqual(node[1], static_cast<double>(options.ignored_label.value_or(-1)));
  const NDArray labels = Where(counts, node[1], 0);
  NDArray weights = Cast(counts, node[0].dtype());
  if (options.weights.defined()) weights = weights * Gather(options.weights, 0, labels);
  NDArray losses = -Squeeze(TakeAlongAxis(node[0], 1, Unsqueeze(labels, 1)), 1) * weights;
  if (options.reduction == Reduction::kNone) return losses;
  return options.reduction == Reduction::kSum ? Sum(losses) : Sum(losses) / Sum(weights);
}

NDArray OnnxDropout(OnnxNode& node) {
  node.PassOver("seed");
  const double rate = node.HasInput(1) ? node[1].ToVector<double>().at(0) : node.Get("ratio", 0.5);
  const bool training = node.HasInput(2) && node[2].ToVector<int>().at(0) != 0;
  if (training && rate != 0) throw OnnxInexpressible("NumPy's random numbers");
  const Record record({.training = training});
  node.later_outputs = {Full(node[0].device(), node[0].shape(), 1, DType::kBool)};
  return ApplyDropout(node[0], rate);
}

// The running variance is no output here: Tally's is unbiased, as PyTorch's is, and ONNX's is not.
NDArray OnnxBatchNorm(OnnxNode& node) {
  if (node.Get("spatial", 1) == 0) throw std::invalid_argument("no mapping for spatial = 0");
  const bool training =
      node.opset < 7 ? node.Get("is_test", 0) == 0 : node.Get("training_mode", 0) != 0;
  const Record record({.training = training});
  node.later_outputs = {node[3]};
  return ApplyBatchNorm(
      node[0], node[1], node[2], node[3], node[4],
      {.epsilon = node.Get("epsilon", 1e-5), .momentum = 1 - node.Get("momentum", 0.9)});
}

// Zeros in the shape of the axes that are normalized, which the weight and the bias broadcast to.
NDArray OnnxNormalizedZeros(OnnxNode& node) {
  node.PassOver("stash_type");
  const NDArray& x = node[0];
  return Full(x.device(), Shape(x.shape().dims().subspan(OnnxAxis(node, -1))), 0, x.dtype());
}

NDArray OnnxLayerNorm(OnnxNode& node) {
  const NDArray& x = node[0];
  const NDArray zeros = OnnxNormalizedZeros(node);
  const double epsilon = node.Get("epsilon", 1e-5);
  std::vector<int> axes = OnnxAllAxes(x);
  axes.erase(axes.begin(), axes.end() - zeros.shape().rank());
  node.later_outputs = {Mean(x, KeepAxes(axes)),
                        1 / Sqrt(Variance(x, KeepAxes(axes), 0) + epsilon)};
  return ApplyLayerNorm(x, zeros + node[1], node.HasInput(2) ? zeros + node[2] : zeros, epsilon);
}

NDArray OnnxRmsNorm(OnnxNode& node) {
  return ApplyRmsNorm(node[0], OnnxNormalizedZeros(node) + node[1], node.Get("epsilon", 1e-5));
}

NDArray OnnxGroupNorm(OnnxNode& node, int64_t groups) {
  return ApplyGroupNorm(node[0], groups, node[1], node[2], node.Get("epsilon", 1e-5));
}

NDArray OnnxLpNorm(OnnxNode& node) {
  const double p = node.Get("p", 2);
  const NDArray norm = Pow(Sum(Pow(Abs(node[0]), p), KeepAxes(node.Get("axis", -1))), 1 / p);
  return Where(norm > 0, node[0] / norm, 0);
}

NDArray OnnxStandardized(OnnxNode& node) {
  const Axes axes = KeepAxes(node.Get("axes", std::vector{0, 2, 3}));
  return (node[0] - Mean(node[0], axes)) / Std(node[0], axes, 0);
}

// Channels take the place of the height, so that a pool averages their squares.
NDArray OnnxLocalResponseNorm(OnnxNode& node) {
  const NDArray& x = node[0];
  const int64_t size = node.Get("size", 1);
  const NDArray squares = Reshape(x * x, {x.shape()[0], 1, x.shape()[1], -1});
  const NDArray means =
      AveragePool(Pad(squares, {0, 0, (size - 1) / 2, size / 2}), {size, 1}, {.stride = 1});
  return x / Pow(node.Get("bias", 1.0) + node.Get("alpha", 1e-4) * Reshape(means, x.shape()),
                 node.Get("beta", 0.75));
}

OnnxMappings AllOnnxMappings() {
  OnnxMappings mappings = {
      {"ArgMax", [](OnnxNode& n) { return OnnxArgExtreme(n, ArgMax); }},
      {"ArgMin", [](OnnxNode& n) { return OnnxArgExtreme(n, ArgMin); }},
      {"Attention", OnnxAttention},
      {"AveragePool", OnnxAveragePool},
      {"BatchNormalization", OnnxBatchNorm},
      {"Conv", OnnxConv},
      {"ConvTranspose", OnnxConvTranspose},
      {"CumSum", OnnxCumSum},
      {"Dropout", OnnxDropout},
      {"Gemm", OnnxGemm},
      {"GlobalAveragePool", [](OnnxNode& n) { return GlobalAveragePool(n[0]); }},
      {"GlobalMaxPool", [](OnnxNode& n) { return GlobalMaximumPool(n[0]); }},
      {"GroupNormalization", [](OnnxNode& n) { return OnnxGroupNorm(n, n.Get("num_groups", 1)); }},
      {"Hardmax", OnnxHardmax},
      {"InstanceNormalization", [](OnnxNode& n) { return OnnxGroupNorm(n, n[0].shape()[1]); }},
      {"LRN", OnnxLocalResponseNorm},
      {"LSTM", OnnxLstm},
      {"LayerNormalization", OnnxLayerNorm},
      {"LogSoftmax", [](OnnxNode& n) { return OnnxSoftmax(n, LogSoftmax); }},
      {"LpNormalization", OnnxLpNorm},
      {"LpPool", OnnxLpPool},
      {"MatMul", [](OnnxNode& n) { return MatMul(n[0], n[1]); }},
      {"MaxPool", OnnxMaxPool},
      {"MeanVarianceNormalization", OnnxStandardized},
      {"NegativeLogLikelihoodLoss", OnnxLikelihoodLoss},
      {"RMSNormalization", OnnxRmsNorm},
      {"ReduceL1", [](OnnxNode& n) { return OnnxSumOf(n, Abs(n[0])); }},
      {"ReduceL2", [](OnnxNode& n) { return Sqrt(OnnxSumOf(n, n[0] * n[0])); }},
      {"ReduceLogSum", [](OnnxNode& n) { return Log(OnnxReduce(n, Sum)); }},
      {"ReduceLogSumExp", [](OnnxNode& n) { return Log(OnnxSumOf(n, Exp(n[0]))); }},
      {"ReduceMax", [](OnnxNode& n) { return OnnxReduce(n, Max, -kOnnxInfinity); }},
      {"ReduceMean", [](OnnxNode& n) { return OnnxReduce(n, Mean); }},
      {"ReduceMin", [](OnnxNode& n) { return OnnxReduce(n, Min, kOnnxInfinity); }},
      {"ReduceSum", [](OnnxNode& n) { return OnnxReduce(n, Sum); }},
      {"ReduceSumSquare", [](OnnxNode& n) { return OnnxSumOf(n, n[0] * n[0]); }},
      {"Resize", OnnxResize},
      {"RotaryEmbedding", OnnxRotaryEmbedding},
      {"Softmax", [](OnnxNode& n) { return OnnxSoftmax(n, Softmax); }},
      {"SoftmaxCrossEntropyLoss", OnnxCrossEntropy},
      {"TopK", OnnxTopK},
      {"Upsample", OnnxResize},
  };
  mappings.merge(OnnxElementwiseMappings());
  mappings.merge(OnnxMovementMappings());
  return mappings;
}

}  // namespace

int OnnxAxis(OnnxNode& node, int fallback) {
  const int axis = node.Get("axis", fallback);
  return axis < 0 ? axis + node[0].shape().rank() : axis;
}

OnnxInts OnnxDims(const NDArray& x) { return {x.shape().dims().begin(), x.shape().dims().end()}; }

std::vector<int> OnnxAllAxes(const NDArray& x) {
  std::vector<int> axes(x.shape().rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

NDArray RunOnnxNode(const std::string& op, OnnxNode& node) {
  static const OnnxMappings mappings = AllOnnxMappings();
  if (!mappings.contains(op)) throw OnnxInexpressible("the operator " + op);
  NDArray result = mappings.at(op)(node);
  if (!node.unread.empty()) {
    throw std::invalid_argument("no mapping for the attribute " + *node.unread.begin());
  }
  return result;
}

}  // namespace tally::testing
