#include <algorithm>
#include <cmath>

#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;

const Input kCube = {{3, kN, 7}};
const Input kIntegers = {.shape = {3}, .dtype = DType::kInt32};

void AddSums(Table& table) {
  const auto add = [&](const std::string& name, const Input& input, Call call,
                       const std::vector<int>& axes, int64_t large) {
    const Reference reference = [axes](V x) { return numpy::Sum(x[0], axes); };
    table.Add(
        {.name = name, .inputs = {input}, .call = call, .reference = reference, .large = large});
    table.Add({.name = name + ", of integers",
               .inputs = {input},
               .call = call,
               .reference = reference,
               .types = {DType::kInt64, DType::kInt32, DType::kUInt8, DType::kBool},
               .result_type = DType::kInt64,
               .differentiable = false,
               .large = large});
  };
  add("sum of all", kMatrix, [](A x) { return Sum(x[0]); }, {0, 1}, kLarge);
  add("sum of a scalar", {}, [](A x) { return Sum(x[0], "named"); }, {}, 0);
  add("sum of each column", kMatrix, [](A x) { return Sum(x[0], 0); }, {0}, kLarge);
  add("sum of many columns", {{kN, 523}}, [](A x) { return Sum(x[0], {0}); }, {0}, 131);
  add("sum of each row", kMatrix, [](A x) { return Sum(x[0], -1, "named"); }, {1}, 1000);
  add("sum over a middle axis", kCube, [](A x) { return Sum(x[0], 1); }, {1}, 0);
  add("sum over outer axes", {{kN, 2, 19}}, [](A x) { return Sum(x[0], {2, 0}); }, {0, 2}, kLarge);
  add("sum over no axes", kCube, [](A x) { return Sum(x[0], std::vector<int>()); }, {}, 0);

  table.Add({.name = "mean of all",
             .inputs = {kMatrix},
             .call = [](A x) { return Mean(x[0]); },
             .reference = [](V x) { return numpy::Mean(x[0], {0, 1}); },
             .large = kLarge});
  table.Add({"mean over one axis",
             {kCube},
             [](A x) { return Mean(x[0], 1); },
             [](V x) { return numpy::Mean(x[0], {1}); }});
  table.Add({"mean over two axes",
             {kCube},
             [](A x) { return Mean(x[0], {0, -1}, "named"); },
             [](V x) { return numpy::Mean(x[0], {0, 2}); }});

  table.Refuse({"(sum): shape [5, 19] has no axis 2", {kMatrix}, [](A x) { return Sum(x[0], 2); }});
  table.Refuse({"axis 1 of shape [5, 19] is given twice", {kMatrix}, [](A x) {
                  return Mean(x[0], {1, -1});
                }});
  table.Refuse({"(mean): the input is int32", {kIntegers}, [](A x) { return Mean(x[0]); }});
}

// `sign` is 1 for maxima and -1 for minima. The axes stay.
Tensor ExtremesOver(const Tensor& x, const std::vector<int>& axes, double sign) {
  Index sizes(x.shape.dims().begin(), x.shape.dims().end());
  for (const int axis : axes) sizes[axis] = 1;
  Tensor result = Generate(Shape(sizes), [&](const Index&) { return -sign * INFINITY; });
  ForEachIndex(x.shape, [&](const Index& index) {
    int64_t at = 0;
    for (size_t i = 0; i < sizes.size(); ++i) at = at * sizes[i] + index[i] % sizes[i];
    const double value = x.At(index);
    if (std::isnan(value) || sign * value > sign * result.values[at]) result.values[at] = value;
  });
  return result;
}

void AddExtremes(Table& table) {
  // Different values, as finite differences need. No period divides a row or a column.
  std::vector<double> distinct(1009);
  for (size_t i = 0; i < distinct.size(); ++i) distinct[i] = static_cast<double>(i * 377 % 1009);
  const auto add = [&](const std::string& name, const Shape& shape, Call call,
                       const std::vector<int>& axes, double sign, int64_t large) {
    Case row = {.name = name,
                .inputs = {{.shape = shape, .values = distinct}},
                .call = call,
                .reference = [axes, sign](V x) { return ExtremesOver(x[0], axes, sign); },
                .refuses_empty = std::ranges::any_of(axes, [&](int i) { return shape[i] == kN; })};
    table.Add(row);
    row.name += ", with ties";
    row.inputs = {{shape, -100, 100}};
    row.types = kAllTypes;
    row.differentiable = false;
    row.large = large;
    table.Add(row);
  };
  add("max of each row", {kN, 67}, [](A x) { return Max(x[0], KeepAxes(-1)); }, {1}, 1, 1100);
  add("min of each column", {kN, 19}, [](A x) { return Min(x[0], KeepAxes(0)); }, {0}, -1, kLarge);
  add("max of all", {kN, 19}, [](A x) { return Reshape(Max(x[0]), {1, 1}); }, {0, 1}, 1, kLarge);
  add(
      "min over outer axes", {3, kN, 7},
      [](A x) { return Reshape(Min(x[0], {2, 0}, "named"), {1, x.n, 1}); }, {0, 2}, -1, 0);

  Input extremes = {.shape = {3, 40}, .values = std::vector<double>(120, -INFINITY)};
  extremes.values[3] = NAN;
  extremes.values[79] = INFINITY;
  table.Add({.name = "max and min of NaN and infinities",
             .inputs = {extremes},
             .call = [](A x) { return Concat({Max(x[0], 1), Min(x[0], 1), Stack({Min(x[0])})}); },
             .reference =
                 [](V) {
                   return Tensor{{7}, {NAN, INFINITY, -INFINITY, NAN, -INFINITY, -INFINITY, NAN}};
                 },
             .differentiable = false});
  // Central differences give each of two that tie a half, too.
  table.Add({.name = "max shares its gradient",
             .inputs = {{.shape = {2, 3}, .values = {1, 2, 2, 5, 0, 5}}},
             .call = [](A x) { return Max(x[0], 1); },
             .reference = [](V x) { return Tensor{{2}, ExtremesOver(x[0], {1}, 1).values}; },
             .smooth = false});
  table.Add({"reductions that keep their axes broadcast back",
             {{{kN, 2, 3}}},
             [](A x) { return Sum(x[0], KeepAxes(1)) + Mean(x[0], KeepAxes({1, 2})); },
             [](V x) {
               return Zip({{x.n, 1, 3}, numpy::Sum(x[0], {1}).values},
                          {{x.n, 1, 1}, numpy::Mean(x[0], {1, 2}).values}, Plus);
             }});
  table.Refuse({"(min): axis 1 of shape [2, 0] is empty: it has no minimum", {{{2, 0}}}, [](A x) {
                  return Min(x[0]);
                }});
}

void AddArgMax(Table& table) {
  const Call rows = [](A x) { return ArgMax(x[0], -1); };
  Case row = {.name = "argmax of each row",
              .inputs = {kMatrix},
              .call = rows,
              .reference = [](V x) { return numpy::ArgMax(x[0], 1); },
              .types = kAllTypes,
              .result_type = DType::kInt64,
              .differentiable = false,
              .large = kLarge};
  table.Add(row);

  Case least = row;
  least.name = "argmin of each row";
  least.call = [](A x) { return ArgMin(x[0], 1); };
  least.reference = [](V x) { return numpy::ArgMax(Map(x[0], [](double v) { return -v; }), 1); };
  least.large = 0;
  table.Add(least);

  row.name = "argmax over a middle axis";
  row.inputs = {kCube};
  row.call = [](A x) { return ArgMax(x[0], 1); };
  row.refuses_empty = true;
  row.large = 0;
  table.Add(row);

  row.name = "argmax of each column";
  row.inputs = {{{37, kN}}};
  row.call = [](A x) { return ArgMax(x[0], 0); };
  row.reference = [](V x) { return numpy::ArgMax(x[0], 0); };
  row.refuses_empty = false;
  row.large = 2100;
  table.Add(row);

  table.Add({.name = "argmax of columns with ties and NaN",
             .inputs = {{.shape = {3, 3}, .values = {1, INFINITY, NAN, 2, NAN, 5, 2, NAN, 1}}},
             .call = row.call,
             .reference = [](V) { return Tensor{{3}, {1, 1, 0}}; },
             .result_type = DType::kInt64,
             .differentiable = false});
  table.Add({.name = "argmax of ties and NaN",
             .inputs = {{.shape = {4, 3},
                         .values = {1, 2, 2, INFINITY, NAN, NAN, NAN, 5, 1, -INFINITY, -INFINITY,
                                    -INFINITY}}},
             .call = rows,
             .reference = [](V) { return Tensor{{4}, {1, 1, 0, 0}}; },
             .result_type = DType::kInt64,
             .differentiable = false});
  table.Refuse({"(argmax): shape [] has no axis -1", {{{}}}, rows});
  table.Refuse({"shape [2, 0] is empty", {{{2, 0}}}, rows});
}

void AddSoftmax(Table& table) {
  const Call rows = [](A x) { return Softmax(x[0], "named"); };
  const Reference reference = [](V x) { return numpy::Softmax(x[0], 1); };
  table.Add(
      {.name = "softmax", .inputs = {kMatrix}, .call = rows, .reference = reference, .large = 700});
  table.Add({"softmax of rows that are taken singly", {{{kN, 35}}}, rows, reference});
  table.Add({.name = "softmax of long rows",
             .inputs = {{{2, kN}}},
             .call = rows,
             .reference = reference,
             .large = 17001});
  table.Add(
      {"softmax over a middle axis", {kCube}, [](A x) { return Softmax(x[0], 1); }, reference});
  table.Add({.name = "softmax of extremes",
             .inputs = {{.shape = {3, 3},
                         .values = {1000, 999, -INFINITY, -1000, -1001, -1e30, 0, NAN, 1}}},
             .call = rows,
             .reference = reference,
             .differentiable = false});

  const Call logs = [](A x) { return LogSoftmax(x[0], 1); };
  const Reference log_reference = [](V x) {
    return Map(numpy::Softmax(x[0], 1), [](double v) { return std::log(v); });
  };
  table.Add({.name = "log-softmax",
             .inputs = {kMatrix},
             .call = [](A x) { return LogSoftmax(x[0]); },
             .reference = log_reference,
             .large = 700});
  table.Add({"log-softmax of long rows", {{{kN, 35}}}, logs, log_reference});
  table.Add({"log-softmax over a middle axis", {{{3, 4, kN}}}, logs, log_reference});
  table.Add({.name = "log-softmax of extremes",
             .inputs = {{.shape = {2, 3}, .values = {1000, -1000, -INFINITY, 0, NAN, 1}}},
             .call = logs,
             .reference = [](V) { return Tensor{{2, 3}, {0, -2000, -INFINITY, NAN, NAN, NAN}}; },
             .differentiable = false});
  table.Refuse({"(log_softmax): shape [3] has no axis 1", {{{3}}}, logs});
  table.Refuse({"(softmax): the input is int32", {kIntegers}, rows});
  table.Refuse({"(softmax): shape [] has no axis -1", {{{}}}, rows});
}

void AddVariances(Table& table) {
  // Over the first and the last axis of kCube, which have 21 elements.
  const auto variance = [](const Tensor& x, double correction) {
    Tensor mean = numpy::Mean(x, {0, 2});
    mean.shape = {x.shape[1], 1};
    const Tensor squares = Zip(x, mean, [](double a, double b) { return (a - b) * (a - b); });
    return Map(numpy::Sum(squares, {0, 2}), [&](double sum) { return sum / (21 - correction); });
  };
  const Call unbiased = [](A x) { return Variance(x[0], {0, -1}); };
  table.Add({"variance", {kCube}, unbiased, [=](V x) { return variance(x[0], 1); }});
  table.Add({.name = "variance far from zero",
             .inputs = {{.shape = kCube.shape, .values = {1e7, 1e7 + 1, 1e7 + 3, 1e7 + 1}}},
             .call = unbiased,
             .reference = [=](V x) { return variance(x[0], 1); },
             .differentiable = false});
  table.Add({"std",
             {kCube},
             [](A x) { return Std(x[0], KeepAxes({0, 2}), 0); },
             [=](V x) {
               return Tensor{{1, x.n, 1},
                             Map(variance(x[0], 0), [](double v) { return std::sqrt(v); }).values};
             }});
  table.Refuse({"(variance): the input is int32", {kIntegers}, [](A x) { return Variance(x[0]); }});
  table.Refuse({"the correction is nan", {kCube}, [](A x) { return Std(x[0], 0, NAN); }});
}

void AddRunningSums(Table& table) {
  const auto along = [](int axis) {
    return [axis](V x) {
      return Generate(x[0].shape, [&](Index i) {
        double sum = 0;
        for (; i[axis] >= 0; --i[axis]) sum += x[0].At(i);
        return sum;
      });
    };
  };
  const Call rows = [](A x) { return CumSum(x[0], -1); };
  table.Add({.name = "cumsum of rows",
             .inputs = {kMatrix},
             .call = rows,
             .reference = along(1),
             .large = 1000});
  table.Add({.name = "cumsum of columns",
             .inputs = {{{kN, 9, 5}}},
             .call = [](A x) { return CumSum(x[0], 1); },
             .reference = along(1)});
  table.Add({.name = "cumsum of integers",
             .inputs = {{{kN, 70}}},
             .call = [](A x) { return CumSum(x[0], 0); },
             .reference = along(0),
             .types = {DType::kInt64, DType::kInt32, DType::kUInt8, DType::kBool},
             .result_type = DType::kInt64,
             .differentiable = false});
  table.Refuse({"(cumsum): shape [] has no axis -1", {{{}}}, rows});
}

}  // namespace

void AddReductionCases(Table& table) {
  AddSums(table);
  AddExtremes(table);
  AddArgMax(table);
  AddSoftmax(table);
  AddVariances(table);
  AddRunningSums(table);
}

}  // namespace tally::testing
