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

void AddRmsNorm(Table& table) {
  const auto over = [](const std::vector<int>& axes, double epsilon) -> Reference {
    return [=](V x) {
      const Tensor zero = {{}, {0}};
      const Tensor squares = KeptMean(Map(x[0], [](double v) { return v * v; }), axes);
      return Standardized(x[0], zero, squares, x[1], zero, epsilon);
    };
  };
  const Call call = [](A x) { return ApplyRmsNorm(x[0], x[1]); };
  table.Add({"rms norm", {kMatrix, {{19}}}, call, over({1}, 0)});
  table.Add({"rms norm over two axes",
             {{{kN, 2, 3, 4}}, {{3, 4}}},
             [](A x) { return ApplyRmsNorm(x[0], x[1], 0.5); },
             over({2, 3}, 0.5)});
  table.Refuse({"(rms_norm): the input is [5, 19], but must end in the weight's shape, [5]",
                {kMatrix, {{5}}},
                call});
}

// [channels, 1, ...], to broadcast against `x`.
Tensor PerChannel(const Tensor& values, const Tensor& x) {
  Index sizes(x.shape.rank() - 1, 1);
  sizes[0] = x.shape[1];
  return {Shape(sizes), values.values};
}

Tensor GroupNormOf(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias) {
  const int64_t size = Shape(x.shape.dims().subspan(1)).num_elements() / groups;
  const Tensor rows = {{x.shape[0] * groups, size}, x.values};
  const auto spread = [&](const Tensor& of_rows) {
    return Tensor{x.shape,
                  Zip(rows, of_rows, [](double /*v*/, double of_row) { return of_row; }).values};
  };
  return Standardized(x, spread(KeptMean(rows, {1})), spread(KeptVariance(rows, {1})),
                      PerChannel(weight, x), PerChannel(bias, x), 1e-5);
}

void AddGroupNorm(Table& table) {
  const Call call = [](A x) { return ApplyGroupNorm(x[0], 3, x[1], x[2]); };
  const Reference reference = [](V x) { return GroupNormOf(x[0], 3, x[1], x[2]); };
  table.Add({.name = "group norm of images",
             .inputs = {{{kN, 6, 3, 4}}, {{6}}, {{6}}},
             .call = call,
             .reference = reference,
             .large = 501});
  table.Add({"group norm of a matrix", {{{kN, 21}}, {{21}}, {{21}}}, call, reference});
  table.Add({.name = "group norm with channels last",
             .inputs = {{{kN, 3, 18}}, {{18}}, {{18}}},
             .call = [](A x) { return ApplyGroupNorm(Transpose(x[0]), 3, x[1], x[2]); },
             .reference =
                 [](V x) { return GroupNormOf(numpy::Transpose(x[0], {0, 2, 1}), 3, x[1], x[2]); },
             .large = 401});
  table.Add(
      {.name = "group norm of long groups far from zero",
       .inputs = {{.shape = {1, 3, 9000}, .values = {9999, 10000, 10000.5, 10000.5}}, {{3}}, {{3}}},
       .call = call,
       .reference = reference,
       .differentiable = false});

  table.Refuse({"(group_norm): the input has 19 channels, which do not divide into 3 groups",
                {kMatrix, {{19}}, {{19}}},
                call});
  table.Refuse({"has 6 channels, but the bias is [3]", {{{2, 6}}, {{6}}, {{3}}}, call});
  table.Refuse({"must be [batch, channels, ...]", {{{3}}, {{3}}, {{3}}}, call});
  table.Refuse({"only its batch may be empty", {{{2, 3, 0}}, {{3}}, {{3}}}, call});
  table.Refuse(
      {"groups is 0", {kMatrix, {{19}}}, [](A x) { return ApplyGroupNorm(x[0], 0, x[1], x[1]); }});
}

Tensor BatchNormOf(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  std::vector<int> axes = {0};
  for (int axis = 2; axis < x.shape.rank(); ++axis) axes.push_back(axis);
  const Tensor normalized = Standardized(x, KeptMean(x, axes), KeptVariance(x, axes),
                                         PerChannel(weight, x), PerChannel(bias, x), 1e-5);
  return Zip(normalized, x, [](double a, double b) { return a * b; });
}

// Times x: under a constant head gradient, the norm's own gradients would be rounding errors alone.
NDArray TrainBatchNorm(const NDArray& x, const NDArray& weight, const NDArray& bias) {
  const NDArray running = weight.Detach();
  return ApplyBatchNorm(x, weight, bias, running * 0, running * running) * x;
}

void AddBatchNorm(Table& table) {
  const Call call = [](A x) { return TrainBatchNorm(x[0], x[1], x[2]); };
  const Reference reference = [](V x) { return BatchNormOf(x[0], x[1], x[2]); };
  table.Add({"batch norm of a matrix", {{{9, 19}}, {{19}}, {{19}}}, call, reference});
  table.Add({.name = "batch norm of images",
             .inputs = {{{kN, 3, 4, 5}}, {{3}}, {{3}}},
             .call = call,
             .reference = reference,
             .large = 301});
  table.Add(
      {.name = "batch norm with channels last",
       .inputs = {{{kN, 9, 6}}, {{6}}, {{6}}},
       .call = [](A x) { return TrainBatchNorm(Transpose(x[0]), x[1], x[2]); },
       .reference = [](V x) { return BatchNormOf(numpy::Transpose(x[0], {0, 2, 1}), x[1], x[2]); },
       .large = 701});

  // The statistics are integers, so that the checks ask for no gradient of theirs.
  table.Add({"batch norm outside training",
             {{{kN, 3, 7}}, {{3}}, {{3}}, {{3}, -3, 3, DType::kInt32}, {{3}, 0, 5, DType::kInt32}},
             [](A x) {
               const Record record({.training = false});
               return ApplyBatchNorm(x[0], x[1], x[2], Cast(x[3], x[0].dtype()),
                                     Cast(x[4], x[0].dtype()), {.epsilon = 0.25});
             },
             [](V x) {
               return Standardized(x[0], PerChannel(x[3], x[0]), PerChannel(x[4], x[0]),
                                   PerChannel(x[1], x[0]), PerChannel(x[2], x[0]), 0.25);
             }});
  table.Add({.name = "running variance",
             .inputs = {{{6, 3}}, {{3}}},
             .call =
                 [](A x) {
                   const Record record;
                   const NDArray variance = x[1] * 1;
                   ApplyBatchNorm(x[0], x[1], x[1], x[1] * 1, variance, {.momentum = 0.25});
                   return variance;
                 },
             .reference =
                 [](V x) {
                   return Zip(x[1], {{3}, KeptVariance(x[0], {0}).values},
                              [](double old, double batch) { return 0.75 * old + 0.3 * batch; });
                 },
             .differentiable = false});

  const Call train = [](A x) {
    const Record record;
    return ApplyBatchNorm(x[0], x[1], x[1], x[2], x[2]);
  };
  table.Refuse({"(batch_norm): the input [5, 19] has 19 channels, but the weight is [5]",
                {kMatrix, {{5}}, {{19}}},
                train});
  table.Refuse({"but the running mean is [1, 19]", {kMatrix, {{19}}, {{1, 19}}}, train});
  table.Refuse({"must be [batch, channels, ...]", {{{3}}, {{3}}, {{3}}}, train});
  table.Refuse({"the input is [1, 3, 1], but training needs more than one value",
                {{{1, 3, 1}}, {{3}}, {{3}}},
                train});
  table.Refuse({"in_features is 5, but the weight is [19]", {kMatrix, {{19}}}, [](A x) {
                  return ApplyBatchNorm(x[0], x[1], x[1], x[1], x[1], {.in_features = 5});
                }});
  table.Refuse({"momentum is 2", {kMatrix, {{19}}}, [](A x) {
                  return ApplyBatchNorm(x[0], x[1], x[1], x[1], x[1], {.momentum = 2});
                }});
}

}  // namespace

void AddNormalizationCases(Table& table) {
  AddLayerNorm(table);
  AddRmsNorm(table);
  AddGroupNorm(table);
  AddBatchNorm(table);
}

}  // namespace tally::testing
