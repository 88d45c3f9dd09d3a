#include <cmath>
#include <numeric>

#include "tally/base/message.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/loss/loss_op.h"
#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;

Tensor CrossEntropyOf(V x) {
  const Tensor softmax = numpy::Softmax(x[0], 1);
  const Tensor losses = Generate(x[1].shape, [&](const Index& row) {
    return -std::log(softmax.At({row[0], static_cast<int64_t>(x[1].At(row))}));
  });
  return numpy::Mean(losses, {0});
}

Input Labels(int64_t rows, std::vector<double> values) {
  return {.shape = {rows}, .dtype = DType::kInt64, .values = std::move(values)};
}

void AddCrossEntropy(Table& table) {
  const Call call = [](A x) { return CrossEntropy(x[0], x[1]); };
  for (const DType dtype : {DType::kInt64, DType::kInt32, DType::kUInt8}) {
    table.Add({.name = internal::Message("cross entropy with labels of ", dtype),
               .inputs = {kMatrix, {{kN}, 0, 18, dtype}},
               .call = call,
               .reference = CrossEntropyOf,
               .refuses_empty = true,
               .large = 1400});
  }
  table.Add({.name = "cross entropy as two calls",
             .inputs = {kMatrix, {{kN}, 0, 18, DType::kInt64}},
             .call =
                 [](A x) {
                   const internal::CrossEntropyOp mean(internal::CrossEntropyForm{});
                   const auto [rows, rest] = mean.AsTwoCalls(internal::SpecsOf(x.arrays)).value();
                   return Apply(*rest, {}, Apply(*rows, {}, x[0], x[1]));
                 },
             .reference = CrossEntropyOf,
             .differentiable = false,
             .refuses_empty = true,
             .large = 1400});
  table.Add({"cross entropy of extremes",
             {{.shape = {2, 3}, .values = {100, -100, -INFINITY}}, Labels(2, {1, 0})},
             call,
             CrossEntropyOf});

  table.Refuse({"the labels are float32", {kMatrix, {{kN}}}, call});
  table.Refuse(
      {"the labels are [4], but logits [5, 19] expect [5]", {kMatrix, Labels(4, {0})}, call});
  table.Refuse({"the logits are [4], but must be [batch, classes]", {{{4}}, Labels(4, {0})}, call});
  table.Refuse({"logits is int64", {Labels(4, {0}), Labels(4, {0})}, call});
  table.Refuse({"the logits are [4, 0], which is empty", {{{4, 0}}, Labels(4, {0})}, call});
  table.Refuse({.message = "row 1 has label -1",
                .inputs = {kMatrix, Labels(kN, {0, -1})},
                .call = call,
                .by_kernel = true});

  // Each task has a bad row of its own.
  const std::vector<Input> many = {{{5000, 10}}, Labels(5000, {0, 9, 10, 11, 12})};
  table.Refuse({.message = "(cross_entropy): row 2 has label 10, but there are 10 classes",
                .inputs = many,
                .call = call,
                .by_kernel = true});
  table.Refuse({.message = "row 2 has label 10",
                .inputs = many,
                .call =
                    [](A x) {
                      NDArray logits = x[0];
                      logits.AttachGrad();
                      const Record record;
                      CrossEntropy(logits, x[1]).Backward();
                      return logits.grad();
                    },
                .by_kernel = true});
}

constexpr int64_t kSkipped = -1;

// The weight of each label, from the third input if there is one.
Tensor WeightsOfLabels(V x) {
  return Map(x[1], [&](double label) {
    if (label == kSkipped) return 0.0;
    return x.tensors.size() > 2 ? x[2].At({static_cast<int64_t>(label)}) : 1;
  });
}

Tensor LossesOfLabels(V x) {
  const Tensor softmax = numpy::Softmax(x[0], 1);
  const Tensor weights = WeightsOfLabels(x);
  return Generate(x[1].shape, [&](const Index& at) {
    if (x[1].At(at) == kSkipped) return 0.0;
    Index chosen = at;
    chosen.insert(chosen.begin() + 1, static_cast<int64_t>(x[1].At(at)));
    return -std::log(softmax.At(chosen)) * weights.At(at);
  });
}

constexpr double kSmoothing = 0.3;

// Mixes in the mean of the losses that each class would have as the label.
Tensor SmoothedLosses(V x) {
  const int64_t classes = x[0].shape[1];
  const Tensor softmax = numpy::Softmax(x[0], 1);
  const Tensor plain = LossesOfLabels(x);
  return Generate(x[1].shape, [&](const Index& at) {
    if (x[1].At(at) == kSkipped) return 0.0;
    Index other = at;
    double sum = 0;
    for (auto c = other.insert(other.begin() + 1, 0); *c < classes; ++*c) {
      sum -= std::log(softmax.At(other)) * (x.tensors.size() > 2 ? x[2].values[*c] : 1);
    }
    return (1 - kSmoothing) * plain.At(at) + kSmoothing * sum / static_cast<double>(classes);
  });
}

double TotalOf(const Tensor& x) { return std::accumulate(x.values.begin(), x.values.end(), 0.0); }

void AddCrossEntropyOptions(Table& table) {
  const Reference sum = [](V x) { return Tensor{{}, {TotalOf(LossesOfLabels(x))}}; };
  const Reference mean = [](V x) {
    return Tensor{{}, {TotalOf(LossesOfLabels(x)) / TotalOf(WeightsOfLabels(x))}};
  };
  const auto add = [&](const std::string& name, std::vector<Input> inputs, Call call,
                       const Reference& reference, int64_t large = 0) {
    table.Add({.name = "cross entropy " + name,
               .inputs = std::move(inputs),
               .call = call,
               .reference = reference,
               .refuses_empty = true,
               .large = large});
  };
  const Input image = {{kN, 4, 2, 3}};
  const Input pixels = {{kN, 2, 3}, 0, 3, DType::kUInt8};
  const Input gappy = {.shape = {kN, 2, 3}, .dtype = DType::kInt32, .values = {3, -1, 0, 1, 2}};
  const Input weights = {{4}, 0.5, 3};
  const Call weighted = [](A x) { return CrossEntropy(x[0], x[1], {.weights = x[2]}); };
  add("of pixels", {image, pixels}, [](A x) { return CrossEntropy(x[0], x[1]); }, mean);
  add("with weights", {image, pixels, weights}, weighted, mean);
  add(
      "with an ignored label", {{{kN, 35}}, Labels(kN, {34, kSkipped, 0})},
      [](A x) { return CrossEntropy(x[0], x[1], {.ignored_label = kSkipped}); }, mean, 1000);
  add(
      "summed", {kMatrix, Labels(kN, {18, 3})},
      [](A x) { return CrossEntropy(x[0], x[1], {.reduction = Reduction::kSum}, "named"); }, sum);
  add(
      "of each pixel", {image, gappy, weights},
      [](A x) { return CrossEntropy(x[0], x[1], {x[2], kSkipped, Reduction::kNone}); },
      LossesOfLabels, 300);
  add(
      "that ignores a class", {image, pixels, weights},
      [](A x) { return CrossEntropy(x[0], x[1], {.weights = x[2], .ignored_label = 0}); },
      [mean](HostValues x) {
        x.tensors[1] = Map(x[1], [](double label) { return label == 0 ? kSkipped : label; });
        return mean(x);
      });

  const Reference smoothed_mean = [](V x) {
    return Tensor{{}, {TotalOf(SmoothedLosses(x)) / TotalOf(WeightsOfLabels(x))}};
  };
  add(
      "with smoothing", {kMatrix, Labels(kN, {18, 3})},
      [](A x) { return CrossEntropy(x[0], x[1], {.label_smoothing = kSmoothing}); }, smoothed_mean,
      700);
  add(
      "with smoothing and weights", {{{kN, 35}}, Labels(kN, {34, kSkipped, 0}), {{35}, 0.5, 3}},
      [](A x) { return CrossEntropy(x[0], x[1], {x[2], kSkipped, Reduction::kMean, kSmoothing}); },
      smoothed_mean);
  add(
      "of each pixel with smoothing", {image, gappy, weights},
      [](A x) { return CrossEntropy(x[0], x[1], {x[2], kSkipped, Reduction::kNone, kSmoothing}); },
      SmoothedLosses);

  table.Refuse({"label_smoothing is 1.5, but must be from 0 to 1", {image, pixels}, [](A x) {
                  return CrossEntropy(x[0], x[1], {.label_smoothing = 1.5});
                }});
  table.Refuse({"the weights are float32 [3], but logits [5, 4, 2, 3] expect float32 [4]",
                {image, pixels, {{3}}},
                weighted});
  table.Refuse({"the labels are [5], but logits [5, 4, 2, 3] expect [5, 2, 3]",
                {image, Labels(kN, {0}), weights},
                weighted});
  table.Refuse({.message = "(cross_entropy): row 2 has label 4, but there are 4 classes",
                .inputs = {{{kN, 4}}, Labels(kN, {0, kSkipped, 4}), weights},
                .call = [](A x) { return CrossEntropy(x[0], x[1], {x[2], kSkipped}); },
                .by_kernel = true});
}

void AddMeanLoss(Table& table, const std::string& name, Call call, double (*term)(double, double)) {
  const Reference reference = [term](V x) { return numpy::Mean(Zip(x[0], x[1], term), {0, 1}); };
  table.Add({.name = name,
             .inputs = {kMatrix, {{kN, 19}, 0, 1}},
             .call = call,
             .reference = reference,
             .refuses_empty = true,
             .large = 1800});
  table.Add({name + " of extremes",
             {{.shape = {2, 2}, .values = {100, -100}}, {.shape = {2, 2}, .values = {0, 0, 1, 1}}},
             call,
             reference});
  table.Refuse({"(" + name + "): the prediction is [32, 1], but the target is [32]",
                {{{32, 1}}, {{32}}},
                call});
  table.Refuse({"float32 and int64", {{{4}}, Labels(4, {0})}, call});
}

}  // namespace

void AddLossCases(Table& table) {
  AddCrossEntropy(table);
  AddCrossEntropyOptions(table);
  AddMeanLoss(
      table, "huber_loss", [](A x) { return HuberLoss(x[0], x[1], 1.3); },
      [](double a, double b) {
        const double d = std::abs(a - b);
        return d < 1.3 ? d * d / 2 : 1.3 * (d - 1.3 / 2);
      });
  table.Refuse({"(huber_loss): delta is 0, but must be positive", {kMatrix}, [](A x) {
                  return HuberLoss(x[0], x[0], 0);
                }});
  AddMeanLoss(
      table, "l1_loss", [](A x) { return L1Loss(x[0], x[1]); },
      [](double a, double b) { return std::abs(a - b); });
  AddMeanLoss(
      table, "mean_squared_error", [](A x) { return MeanSquaredError(x[0], x[1]); },
      [](double a, double b) { return std::pow(a - b, 2); });
  AddMeanLoss(
      table, "binary_cross_entropy", [](A x) { return BinaryCrossEntropy(x[0], x[1]); },
      [](double logit, double t) {
        return t * std::log(1 + std::exp(-logit)) + (1 - t) * std::log(1 + std::exp(logit));
      });
}

}  // namespace tally::testing
