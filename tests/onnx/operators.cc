#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <stdexcept>

#include "tests/onnx/node.h"

namespace tally::testing {
namespace {

constexpr double kOnnxInfinity = std::numeric_limits<double>::infinity();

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

// Before opset 7, the second operand is aligned with `axis` of the first.
NDArray OnnxSecondOperand(OnnxNode& node) {
  if (node.opset >= 7 || node.Get("broadcast", 0) == 0) return node[1];
  const int rank = node[0].shape().rank();
  OnnxInts dims = OnnxDims(node[1]);
  dims.resize(rank - OnnxAxis(node, rank - node[1].shape().rank()), 1);
  return Reshape(node[1], Shape(dims));
}

NDArray OnnxDiv(OnnxNode& node) {
  const DType dtype = node[0].dtype();
  const NDArray divisor = OnnxSecondOperand(node);
  if (dtype == DType::kFloat32) return node[0] / divisor;
  return Cast(Cast(node[0], DType::kFloat64) / Cast(divisor, DType::kFloat64), dtype);
}

NDArray OnnxPow(OnnxNode& node) {
  const NDArray exponent = OnnxSecondOperand(node);
  if (exponent.dtype() == node[0].dtype()) return Pow(node[0], exponent);
  return Cast(Pow(Cast(node[0], DType::kFloat64), Cast(exponent, DType::kFloat64)),
              node[0].dtype());
}

NDArray OnnxGelu(OnnxNode& node) {
  const auto form = node.Get<std::string>("approximate", "none");
  if (form != "none" && form != "tanh") throw std::invalid_argument("no mapping for " + form);
  return form == "tanh" ? GeluTanh(node[0]) : Gelu(node[0]);
}

NDArray OnnxGemm(OnnxNode& node) {
  node.PassOver("broadcast");
  const NDArray a = node.Get("transA", 0) != 0 ? Transpose(node[0]) : node[0];
  const NDArray b = node.Get("transB", 0) != 0 ? Transpose(node[1]) : node[1];
  const NDArray product = MatMul(a, b) * node.Get("alpha", 1.0);
  const double beta = node.Get("beta", 1.0);
  return node.HasInput(2) ? product + node[2] * beta : product;
}

NDArray OnnxTranspose(OnnxNode& node) {
  std::vector<int> reversed = OnnxAllAxes(node[0]);
  std::ranges::reverse(reversed);
  return Permute(node[0], node.Get("perm", reversed));
}

NDArray OnnxArgMax(OnnxNode& node) {
  const NDArray& x = node[0];
  const int axis = OnnxAxis(node, 0);
  const int64_t size = x.shape()[axis];
  NDArray found = ArgMax(x, axis);
  if (node.Get("select_last_index", 0) != 0) {
    OnnxInts backwards(size);
    std::iota(backwards.rbegin(), backwards.rend(), 0);
    const NDArray reversed = Gather(x, axis, FromVector(x.device(), backwards, {size}));
    found = static_cast<double>(size - 1) - ArgMax(reversed, axis);
  }
  OnnxInts dims = OnnxDims(x);
  dims[axis] = 1;
  return node.Get("keepdims", 1) != 0 ? Reshape(found, Shape(dims)) : found;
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

// Before opset 13, all the axes from `axis` on count as one.
NDArray OnnxSoftmax(OnnxNode& node, NDArray (*softmax)(const NDArray&, int, const Name&)) {
  if (node.opset >= 13) return softmax(node[0], OnnxAxis(node, -1), {});
  OnnxInts dims = OnnxDims(node[0]);
  dims.resize(OnnxAxis(node, 1));
  dims.push_back(-1);
  return Reshape(softmax(Reshape(node[0], Shape(dims)), -1, {}), node[0].shape());
}

NDArray OnnxCrossEntropy(OnnxNode& node) {
  const std::map<std::string, Reduction> reductions = {
      {"none", Reduction::kNone}, {"mean", Reduction::kMean}, {"sum", Reduction::kSum}};
  CrossEntropyOptions options = {.reduction =
                                     reductions.at(node.Get<std::string>("reduction", "mean"))};
  if (node.HasInput(2)) options.weights = node[2];
  if (node.attributes.contains("ignore_index")) options.ignored_label = node.Get("ignore_index", 0);
  return CrossEntropy(node[0], node[1], options);
}

NDArray OnnxBatchNorm(OnnxNode& node) {
  if (node.Get("spatial", 1) == 0) throw std::invalid_argument("no mapping for spatial = 0");
  const bool training =
      node.opset < 7 ? node.Get("is_test", 0) == 0 : node.Get("training_mode", 0) != 0;
  const Record record({.training = training});
  return ApplyBatchNorm(
      node[0], node[1], node[2], node[3], node[4],
      {.epsilon = node.Get("epsilon", 1e-5), .momentum = 1 - node.Get("momentum", 0.9)});
}

NDArray OnnxLayerNorm(OnnxNode& node) {
  node.PassOver("stash_type");
  const NDArray& x = node[0];
  const NDArray zeros =
      Full(x.device(), Shape(x.shape().dims().subspan(OnnxAxis(node, -1))), 0, x.dtype());
  return ApplyLayerNorm(x, zeros + node[1], node.HasInput(2) ? zeros + node[2] : zeros,
                        node.Get("epsilon", 1e-5));
}

}  // namespace

NDArray RunOnnxNode(const std::string& op, OnnxNode& node) {
  const std::map<std::string, NDArray (*)(OnnxNode&)> mappings = {
      {"Add", [](OnnxNode& n) { return n[0] + OnnxSecondOperand(n); }},
      {"ArgMax", OnnxArgMax},
      {"AveragePool", OnnxAveragePool},
      {"BatchNormalization", OnnxBatchNorm},
      {"Concat", [](OnnxNode& n) { return Concat(n.inputs, n.Get("axis", 1)); }},
      {"Conv", OnnxConv},
      {"Div", OnnxDiv},
      {"Gather", [](OnnxNode& n) { return Gather(n[0], n.Get("axis", 0), n[1]); }},
      {"Gelu", OnnxGelu},
      {"Gemm", OnnxGemm},
      {"GlobalAveragePool", [](OnnxNode& n) { return GlobalAveragePool(n[0]); }},
      {"LayerNormalization", OnnxLayerNorm},
      {"LogSoftmax", [](OnnxNode& n) { return OnnxSoftmax(n, LogSoftmax); }},
      {"MatMul", [](OnnxNode& n) { return MatMul(n[0], n[1]); }},
      {"MaxPool", OnnxMaxPool},
      {"Mul", [](OnnxNode& n) { return n[0] * OnnxSecondOperand(n); }},
      {"Pow", OnnxPow},
      {"ReduceMax", [](OnnxNode& n) { return OnnxReduce(n, Max, -kOnnxInfinity); }},
      {"ReduceMean", [](OnnxNode& n) { return OnnxReduce(n, Mean); }},
      {"ReduceMin", [](OnnxNode& n) { return OnnxReduce(n, Min, kOnnxInfinity); }},
      {"ReduceSum", [](OnnxNode& n) { return OnnxReduce(n, Sum); }},
      {"Relu", [](OnnxNode& n) { return Relu(n[0]); }},
      {"Sigmoid", [](OnnxNode& n) { return Sigmoid(n[0]); }},
      {"Softmax", [](OnnxNode& n) { return OnnxSoftmax(n, Softmax); }},
      {"SoftmaxCrossEntropyLoss", OnnxCrossEntropy},
      {"Sub", [](OnnxNode& n) { return n[0] - OnnxSecondOperand(n); }},
      {"Tanh", [](OnnxNode& n) { return Tanh(n[0]); }},
      {"Transpose", OnnxTranspose},
      {"Where", [](OnnxNode& n) { return Where(n[0], n[1], n[2]); }},
  };
  if (!mappings.contains(op)) throw std::invalid_argument("no mapping for the operator " + op);
  NDArray result = mappings.at(op)(node);
  if (!node.unread.empty()) {
    throw std::invalid_argument("no mapping for the attribute " + *node.unread.begin());
  }
  return result;
}

}  // namespace tally::testing
