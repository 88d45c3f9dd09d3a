// Operators that work element by element.

#include <stdexcept>

#include "tests/onnx/node.h"

namespace tally::testing {
namespace {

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

// The remainder has the sign of the divisor or, with `fmod`, of the dividend.
NDArray OnnxMod(OnnxNode& node) {
  const NDArray a = Cast(node[0], DType::kFloat64);
  const NDArray b = Cast(node[1], DType::kFloat64);
  const NDArray whole = node.Get("fmod", 0) != 0 ? Sign(a / b) * Floor(Abs(a / b)) : Floor(a / b);
  return Cast(a - whole * b, node[0].dtype());
}

NDArray OnnxFold(OnnxNode& node, NDArray (*combine)(const NDArray&, const NDArray&, const Name&)) {
  NDArray result = node[0];
  for (size_t i = 1; i < node.inputs.size(); ++i) result = combine(result, node[i], {});
  return result;
}

NDArray OnnxClip(OnnxNode& node) {
  const double low = node.HasInput(1) ? node[1].ToVector<double>().at(0) : -kOnnxInfinity;
  const double high = node.HasInput(2) ? node[2].ToVector<double>().at(0) : kOnnxInfinity;
  return low <= high ? Clip(node[0], low, high) : Minimum(Maximum(node[0], low), high);
}

NDArray OnnxCast(OnnxNode& node) {
  node.PassOver("saturate");
  const std::map<int, DType> types = {{1, DType::kFloat32}, {11, DType::kFloat64}};
  return Cast(node[0], types.at(node.Get("to", 0)));
}

NDArray OnnxIsInf(OnnxNode& node) {
  const NDArray detected =
      Where(node[0] > 0, Full(node[0].device(), {}, node.Get("detect_positive", 1), DType::kBool),
            node.Get("detect_negative", 1));
  return Where(detected, Equal(Abs(node[0]), kOnnxInfinity), 0);
}

NDArray OnnxCelu(OnnxNode& node) {
  const double alpha = node.Get("alpha", 1.0);
  return alpha * Elu(node[0] / alpha);
}

NDArray OnnxSelu(OnnxNode& node) {
  return node.Get("gamma", 1.050701) * Elu(node[0], node.Get("alpha", 1.673263));
}

NDArray OnnxHardSigmoid(OnnxNode& node) {
  return Clip(node[0] * node.Get("alpha", 0.2) + node.Get("beta", 0.5), 0, 1);
}

NDArray OnnxShrink(OnnxNode& node) {
  const NDArray& x = node[0];
  return Where(Abs(x) > node.Get("lambd", 0.5), x - Sign(x) * node.Get("bias", 0.0), 0);
}

}  // namespace

OnnxMappings OnnxElementwiseMappings() {
  return {
      {"Abs", [](OnnxNode& n) { return Abs(n[0]); }},
      {"Acosh", [](OnnxNode& n) { return Log(n[0] + Sqrt(n[0] * n[0] - 1)); }},
      {"Add", [](OnnxNode& n) { return n[0] + OnnxSecondOperand(n); }},
      {"And", [](OnnxNode& n) { return Where(n[0], n[1], 0); }},
      {"Asinh", [](OnnxNode& n) { return Log(n[0] + Sqrt(n[0] * n[0] + 1)); }},
      {"Atanh", [](OnnxNode& n) { return (Log1p(n[0]) - Log1p(-n[0])) / 2; }},
      {"Cast", OnnxCast},
      {"CastLike", [](OnnxNode& n) { return Cast(n[0], n[1].dtype()); }},
      {"Ceil", [](OnnxNode& n) { return -Floor(-n[0]); }},
      {"Celu", OnnxCelu},
      {"Clip", OnnxClip},
      {"Cos", [](OnnxNode& n) { return Cos(n[0]); }},
      {"Cosh", [](OnnxNode& n) { return (Exp(n[0]) + Exp(-n[0])) / 2; }},
      {"Div", OnnxDiv},
      {"Elu", [](OnnxNode& n) { return Elu(n[0], n.Get("alpha", 1.0)); }},
      {"Equal", [](OnnxNode& n) { return Equal(n[0], n[1]); }},
      {"Erf", [](OnnxNode& n) { return Erf(n[0]); }},
      {"Exp", [](OnnxNode& n) { return Exp(n[0]); }},
      {"Floor", [](OnnxNode& n) { return Floor(n[0]); }},
      {"Gelu", OnnxGelu},
      {"Greater", [](OnnxNode& n) { return n[0] > n[1]; }},
      {"GreaterOrEqual", [](OnnxNode& n) { return n[0] >= n[1]; }},
      {"HardSigmoid", OnnxHardSigmoid},
      {"HardSwish", [](OnnxNode& n) { return n[0] * Clip(n[0] / 6 + 0.5, 0, 1); }},
      {"Identity", [](OnnxNode& n) { return n[0].Clone(); }},
      {"IsInf", OnnxIsInf},
      {"IsNaN", [](OnnxNode& n) { return IsNan(n[0]); }},
      {"LeakyRelu", [](OnnxNode& n) { return LeakyRelu(n[0], n.Get("alpha", 0.01)); }},
      {"Less", [](OnnxNode& n) { return n[0] < n[1]; }},
      {"LessOrEqual", [](OnnxNode& n) { return n[0] <= n[1]; }},
      {"Log", [](OnnxNode& n) { return Log(n[0]); }},
      {"Max", [](OnnxNode& n) { return OnnxFold(n, Maximum); }},
      {"Mean", [](OnnxNode& n) { return Mean(Stack(n.inputs), 0); }},
      {"Min", [](OnnxNode& n) { return OnnxFold(n, Minimum); }},
      {"Mish", [](OnnxNode& n) { return n[0] * Tanh(Softplus(n[0])); }},
      {"Mod", OnnxMod},
      {"Mul", [](OnnxNode& n) { return n[0] * OnnxSecondOperand(n); }},
      {"Neg", [](OnnxNode& n) { return -n[0]; }},
      {"Not", [](OnnxNode& n) { return Equal(n[0], 0); }},
      {"Or", [](OnnxNode& n) { return Where(n[0], 1, n[1]); }},
      {"PRelu", [](OnnxNode& n) { return Where(n[0] > 0, n[0], n[0] * n[1]); }},
      {"Pow", OnnxPow},
      {"Reciprocal", [](OnnxNode& n) { return 1 / n[0]; }},
      {"Relu", [](OnnxNode& n) { return Relu(n[0]); }},
      {"Round", [](OnnxNode& n) { return Round(n[0]); }},
      {"Selu", OnnxSelu},
      {"Shrink", OnnxShrink},
      {"Sigmoid", [](OnnxNode& n) { return Sigmoid(n[0]); }},
      {"Sign", [](OnnxNode& n) { return Sign(n[0]); }},
      {"Sin", [](OnnxNode& n) { return Sin(n[0]); }},
      {"Sinh", [](OnnxNode& n) { return (Exp(n[0]) - Exp(-n[0])) / 2; }},
      {"Softplus", [](OnnxNode& n) { return Softplus(n[0]); }},
      {"Softsign", [](OnnxNode& n) { return n[0] / (1 + Abs(n[0])); }},
      {"Sqrt", [](OnnxNode& n) { return Sqrt(n[0]); }},
      {"Sub", [](OnnxNode& n) { return n[0] - OnnxSecondOperand(n); }},
      {"Sum", [](OnnxNode& n) { return OnnxFold(n, Add); }},
      {"Swish", [](OnnxNode& n) { return n[0] * Sigmoid(n[0] * n.Get("alpha", 1.0)); }},
      {"Tan", [](OnnxNode& n) { return Sin(n[0]) / Cos(n[0]); }},
      {"Tanh", [](OnnxNode& n) { return Tanh(n[0]); }},
      {"ThresholdedRelu", [](OnnxNode& n) { return Where(n[0] > n.Get("alpha", 1.0), n[0], 0); }},
      {"Where", [](OnnxNode& n) { return Where(n[0], n[1], n[2]); }},
      {"Xor", [](OnnxNode& n) { return NotEqual(n[0], n[1]); }},
  };
}

}  // namespace tally::testing
