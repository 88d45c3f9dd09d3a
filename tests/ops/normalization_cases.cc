#include <cmath>

#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;

// The mean over `axes`, which stay with a size of one.
Tensor KeptMean(const Tensor& x, const std::vector<int>& axes) {
  Index sizes(x.shape.dims().begin(), x.shape.dims().end());
  for (const int axis : axes) sizes[axis] = 1;
  return {Shape(sizes), numpy::Mean(x, axes).values};
}

Tensor KeptVariance(const Tensor& x, const std::vector<int>& axes) {
  const auto square = [](double v, double mean) { return (v - mean) * (v - mean); };
  return KeptMean(Zip(x, KeptMean(x, axes), square), axes);
}

Tensor Standardized(const Tensor& x, const Tensor& mean, const Tensor& variance,
                    const Tensor& weight, const Tensor& bias, double epsilon) {
  return Generate(x.shape, [&](const Index& i) {
    return (x.At(i) - mean.At(i)) / std::sqrt(variance.At(i) + epsilon) * weight.At(i) + bias.At(i);
  });
}

Reference LayerNormOver(const std::vector<int>& axes, double epsilon = 1e-5) {
  return [=](V x) {
    return Standardized(x[0], KeptMean(x[0], axes), KeptVariance(x[0], axes), x[1], x[2], epsilon);
  };
}

void AddLayerNorm(Table& table) {
  const Call call = [](A x) { return ApplyLayerNorm(x[0], x[1], x[2]); };
  table.Add({.name = "layer norm",
             .inputs = {kMatrix, {{19}}, {{19}}},
             .call = call,
             .reference = LayerNormOver({1}),
             .large = 1800});
  table.Add({"layer norm over two axes",
             {{{kN, 2, 3, 4}}, {{3, 4}}, {{3, 4}}},
             [](A x) { return ApplyLayerNorm(x[0], x[1], x[2], 0.5); },
             LayerNormOver({2, 3}, 0.5)});
  table.Add(
      {.name = "layer norm of one long row far from zero",
       .inputs = {{.shape = {2100}, .values = {9999, 10000, 10000.5, 10000.5}}, {{2100}}, {{2100}}},
       .call = call,
       .reference = LayerNormOver({0}),
       .differentiable = false});

  table.Refuse({"(layer_norm): the input is [5, 19], but must end in the weight's shape, [5]",
                {kMatrix, {{5}}, {{5}}},
                call});
  table.Refuse({"must end in the weight's shape, [1, 3]", {{{3}}, {{1, 3}}, {{1, 3}}}, call});
  table.Refuse({"the bias is [1], but the weight is [19]", {kMatrix, {{19}}, {{1}}}, call});
  table.Refuse({"nothing to normalize over", {{{4, 0}}, {{0}}, {{0}}}, call});
  table.Refuse(
      {"float32 and float64", {kMatrix, {.shape = {19}, .dtype = DType::kFloat64}, {{19}}}, call});
  table.Refuse({"epsilon is -1", {kMatrix, {{19}}}, [](A x) {
                  return ApplyLayerNorm(x[0], x[1], x[1], -1);
                }});
}

}  // namespace

void AddNormalizationCases(Table& table) { AddLayerNorm(table); }

}  // namespace tally::testing
