// Powers, logarithms, bounds and other functions of one number.

#include <algorithm>
#include <cmath>

#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;

const Input kAboveZero = {{kN, 19}, 0.5, 3};
const std::vector<double> kSpecialValues = {NAN, INFINITY, -INFINITY, 0,  -0.0, 1,   -1,
                                            2,   -2,       3,         -3, 0.5,  -0.5};
const Input kSpecialColumn = {.shape = {13, 1}, .values = kSpecialValues};
const Input kSpecialRow = {.shape = {13}, .values = kSpecialValues};
const Input kWholeNumbers = {.shape = {3}, .dtype = DType::kInt32};

double LargerOf(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }
double SmallerOf(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }

// A row for ordinary values and their gradients, and one for special values.
void AddFunction(Table& table, const std::string& name, const Input& input, Call call,
                 double (*formula)(double), const std::vector<DType>& types = kFloats) {
  table.Add(
      {.name = name, .inputs = {input}, .call = call, .reference = Unary(formula), .types = types});
  table.Add({.name = name + " of special values",
             .inputs = {kSpecialRow},
             .call = call,
             .reference = Unary(formula),
             .differentiable = false});
}

void AddPowers(Table& table) {
  AddFunction(
      table, "exp", kMatrix, [](A x) { return Exp(x[0]); }, [](double v) { return std::exp(v); });
  AddFunction(
      table, "log", kAboveZero, [](A x) { return Log(x[0]); },
      [](double v) { return std::log(v); });
  AddFunction(
      table, "sqrt", kAboveZero, [](A x) { return Sqrt(x[0]); },
      [](double v) { return std::sqrt(v); });
  AddFunction(
      table, "whole powers", kMatrix,
      [](A x) { return Pow(x[0], 2) + Pow(x[0], 3) + Pow(x[0], 4) + Pow(x[0], 0); },
      [](double v) { return v * v + v * v * v + v * v * v * v + 1; }, kNumbers);
  AddFunction(
      table, "other powers", kAboveZero,
      [](A x) { return Pow(x[0], 0.5) + Pow(x[0], -0.5) + Pow(x[0], -1) + Pow(x[0], 1.25); },
      [](double v) { return std::sqrt(v) + 1 / std::sqrt(v) + 1 / v + std::pow(v, 1.25); });
  AddFunction(
      table, "powers of a number", {{kN, 19}, 0, 5}, [](A x) { return Pow(3, x[0]); },
      [](double v) { return std::pow(3, v); }, kNumbers);

  const Call pow = [](A x) { return Pow(x[0], x[1]); };
  const Reference power = Binary([](double a, double b) { return std::pow(a, b); });
  table.Add({.name = "pow",
             .inputs = {kAboveZero, {{19}}},
             .call = pow,
             .reference = power,
             .large = 900});
  table.Add({.name = "pow of special values",
             .inputs = {kSpecialColumn, kSpecialRow},
             .call = pow,
             .reference = power,
             .differentiable = false});
  table.Add({.name = "pow of integers",
             .inputs = {{.shape = {5, 1}, .values = {-3, -1, 0, 1, 2}},
                        {.shape = {6}, .values = {-3, -2, 0, 1, 2, 7}}},
             .call = pow,
             .reference = Binary([](double a, double b) {
               return a == 0 && b < 0 ? 0 : std::trunc(std::pow(a, b));
             }),
             .types = {DType::kInt32, DType::kInt64},
             .differentiable = false});
  table.Refuse({"(exp): the input is int32", {kWholeNumbers}, [](A x) { return Exp(x[0]); }});
  table.Refuse({"(pow): int32 cannot hold a power of -1", {kWholeNumbers}, [](A x) {
                  return Pow(x[0], -1);
                }});
  table.Refuse({"(pow): int32 cannot hold the number 0.5", {kWholeNumbers}, [](A x) {
                  return Pow(x[0], 0.5);
                }});
}

void AddBounds(Table& table) {
  AddFunction(
      table, "abs", kMatrix, [](A x) { return Abs(x[0]); }, [](double v) { return std::abs(v); },
      kNumbers);
  const auto clipped = [](double v) { return std::clamp(v, 1.0, 2.0); };
  AddFunction(table, "clip", kMatrix, [](A x) { return Clip(x[0], 1, 2); }, clipped, kNumbers);
  AddFunction(
      table, "clip on one side", kMatrix,
      [](A x) { return Clip(Clip(x[0], 1, INFINITY), -INFINITY, 2); }, clipped, kNumbers);
  AddFunction(
      table, "maximum and minimum with numbers", kMatrix,
      [](A x) { return Minimum(Maximum(x[0], 1), 2); }, clipped, kNumbers);

  const auto add = [&](const std::string& name, Call call, double (*formula)(double, double)) {
    table.Add({.name = name,
               .inputs = {kMatrix, {{19}}},
               .call = call,
               .reference = Binary(formula),
               .types = kNumbers});
    table.Add({.name = name + " of special values",
               .inputs = {kSpecialColumn, kSpecialRow},
               .call = call,
               .reference = Binary(formula),
               .differentiable = false});
    const Input tied = {.shape = {2}, .values = {1, -2}};
    table.Add({.name = name + " halves the gradient at a tie",
               .inputs = {tied, tied},
               .call = call,
               .reference = Binary(formula),
               .smooth = false});
  };
  add("maximum", [](A x) { return Maximum(x[0], x[1]); }, LargerOf);
  add("minimum", [](A x) { return Minimum(x[0], x[1]); }, SmallerOf);
  table.Refuse({"(clip): [2, 1] is no range", {kMatrix}, [](A x) { return Clip(x[0], 2, 1); }});
  table.Refuse({"(clip): int32 cannot hold the number 0.5", {kWholeNumbers}, [](A x) {
                  return Clip(x[0], 0, 0.5);
                }});
}

void AddSmoothFunctions(Table& table) {
  AddFunction(
      table, "sin", kMatrix, [](A x) { return Sin(x[0]); }, [](double v) { return std::sin(v); });
  AddFunction(
      table, "cos", kMatrix, [](A x) { return Cos(x[0]); }, [](double v) { return std::cos(v); });
  AddFunction(
      table, "erf", kMatrix, [](A x) { return Erf(x[0]); }, [](double v) { return std::erf(v); });
  AddFunction(
      table, "log1p", {{kN, 19}, -0.5, 3}, [](A x) { return Log1p(x[0]); },
      [](double v) { return std::log1p(v); });
  AddFunction(
      table, "elu", kMatrix, [](A x) { return Elu(x[0], 1.5); },
      [](double v) { return v > 0 ? v : 1.5 * std::expm1(v); });
  AddFunction(
      table, "softplus", kMatrix, [](A x) { return Softplus(x[0]); },
      [](double v) { return std::log1p(std::exp(v)); });
  AddFunction(
      table, "softplus with options", kMatrix, [](A x) { return Softplus(x[0], 2, 1); },
      [](double v) { return v > 0.5 ? v : std::log1p(std::exp(2 * v)) / 2; });
  table.Refuse({"(sin): the input is int32", {kWholeNumbers}, [](A x) { return Sin(x[0]); }});
  table.Refuse({"(softplus): beta is 0", {kMatrix}, [](A x) { return Softplus(x[0], 0); }});
}

void AddStaircases(Table& table) {
  AddFunction(
      table, "floor", kMatrix, [](A x) { return Floor(x[0]); },
      [](double v) { return std::floor(v); }, kNumbers);
  AddFunction(
      table, "round", kMatrix, [](A x) { return Round(x[0]); },
      [](double v) { return std::rint(v); }, kNumbers);
  AddFunction(
      table, "sign", kMatrix, [](A x) { return Sign(x[0]); },
      [](double v) { return v > 0   ? 1.0
                            : v < 0 ? -1
                                    : 0; }, kNumbers);
  table.Add({.name = "round halves",
             .inputs = {{.shape = {5}, .values = {-2.5, -1.5, 0.5, 1.5, 2.5}}},
             .call = [](A x) { return Round(x[0]); },
             .reference = [](const HostValues&) { return Tensor{{5}, {-2, -2, 0, 2, 2}}; },
             .differentiable = false});
  table.Add({.name = "is nan",
             .inputs = {kSpecialRow},
             .call = [](A x) { return IsNan(x[0]); },
             .reference = Unary([](double v) { return std::isnan(v) ? 1.0 : 0; }),
             .result_type = DType::kBool,
             .differentiable = false});
  table.Refuse({"(floor): the input is bool", {{.shape = {3}, .dtype = DType::kBool}}, [](A x) {
                  return Floor(x[0]);
                }});
}

}  // namespace

void AddMathCases(Table& table) {
  AddPowers(table);
  AddBounds(table);
  AddSmoothFunctions(table);
  AddStaircases(table);
}

}  // namespace tally::testing
