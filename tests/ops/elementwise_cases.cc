#include <cmath>
#include <numbers>

#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;

const Input kPositive = {{kN, 19}, 0.5, 3};
const Input kExtremes = {.shape = {19}, .values = {NAN, INFINITY, -INFINITY, 100, -100, 0}};

double Minus(double a, double b) { return a - b; }
double Times(double a, double b) { return a * b; }
double Over(double a, double b) { return a / b; }

void AddArithmetic(Table& table) {
  const Call add = [](A x) { return Add(x[0], x[1]); };
  const Call subtract = [](A x) { return Subtract(x[0], x[1]); };
  const Call multiply = [](A x) { return Multiply(x[0], x[1]); };
  const Call divide = [](A x) { return Divide(x[0], x[1]); };
  table.Add({.name = "add",
             .inputs = {kMatrix, kMatrix},
             .call = add,
             .reference = Binary(Plus),
             .types = kNumbers,
             .large = kLarge});
  table.Add({.name = "subtract",
             .inputs = {kMatrix, kMatrix},
             .call = subtract,
             .reference = Binary(Minus),
             .types = kSigned});
  table.Add({.name = "multiply",
             .inputs = {kMatrix, kMatrix},
             .call = multiply,
             .reference = Binary(Times),
             .types = kNumbers});
  table.Add({"divide", {kMatrix, kPositive}, divide, Binary(Over)});
  table.Add({.name = "negate",
             .inputs = {kMatrix},
             .call = [](A x) { return -x[0]; },
             .reference = Unary([](double v) { return -v; }),
             .types = kSigned});

  table.Add({"add scalars", {{{}}, {{}}}, add, Binary(Plus)});
  table.Add({.name = "add a row",
             .inputs = {kMatrix, {{19}}},
             .call = add,
             .reference = Binary(Plus),
             .types = kNumbers,
             .large = kLarge});
  table.Add({"subtract a column", {kMatrix, {{kN, 1}}}, subtract, Binary(Minus)});
  table.Add({"multiply, stretching both", {{{kN, 1, 3}}, {{4, 1}}}, multiply, Binary(Times)});
  table.Add({"divide a scalar", {{{}}, kPositive}, divide, Binary(Over)});
  table.Add({"an array with itself",
             {kPositive},
             [](A x) { return x[0] * x[0] / x[0] - -x[0]; },
             Unary([](double v) { return 2 * v; })});
  table.Add({"temporaries",
             {kMatrix, kPositive},
             [](A x) { return (x[0] * 2 + x[1]) * (x[0] - x[1]) / (x[1] + 1); },
             Binary([](double a, double b) { return (a * 2 + b) * (a - b) / (b + 1); })});

  table.Refuse({"(add): shapes [5, 19] and [4] cannot be broadcast", {kMatrix, {{4}}}, add});
  table.Refuse(
      {"float32 and float64", {kMatrix, {.shape = {19}, .dtype = DType::kFloat64}}, multiply});
  const Input integers = {.shape = {3}, .dtype = DType::kInt32};
  const Input bools = {.shape = {3}, .dtype = DType::kBool};
  table.Refuse({"the input is int32", {integers, integers}, divide});
  table.Refuse({"the input is bool", {bools, bools}, subtract});
  table.Refuse({"int32 cannot hold the number 0.5", {integers}, [](A x) { return x[0] * 0.5; }});
}

void AddArithmeticWithNumbers(Table& table) {
  const auto add = [&](const char* name, const std::vector<DType>& types, Call call,
                       double (*formula)(double)) {
    table.Add({.name = name,
               .inputs = {{{kN, 19}, 1, 4}},
               .call = call,
               .reference = Unary(formula),
               .types = types});
  };
  add("x + 2", kNumbers, [](A x) { return x[0] + 2; }, [](double v) { return v + 2; });
  add("2 + x", kNumbers, [](A x) { return 2 + x[0]; }, [](double v) { return 2 + v; });
  add("x - 1", kNumbers, [](A x) { return x[0] - 1; }, [](double v) { return v - 1; });
  add("7 - x", kNumbers, [](A x) { return 7 - x[0]; }, [](double v) { return 7 - v; });
  add("x * 3", kNumbers, [](A x) { return x[0] * 3; }, [](double v) { return v * 3; });
  add("3 * x", kNumbers, [](A x) { return 3 * x[0]; }, [](double v) { return 3 * v; });
  add("x / 3", kFloats, [](A x) { return x[0] / 3; }, [](double v) { return v / 3; });
  add("3 / x", kFloats, [](A x) { return 3 / x[0]; }, [](double v) { return 3 / v; });
  add("x -= 1", kNumbers, [](A x) { return x[0].Clone() -= 1; }, [](double v) { return v - 1; });
  add("x += 2", kNumbers, [](A x) { return x[0].Clone() += 2; }, [](double v) { return v + 2; });
  add("x *= 3", kNumbers, [](A x) { return x[0].Clone() *= 3; }, [](double v) { return v * 3; });
  add("x /= 3", kFloats, [](A x) { return x[0].Clone() /= 3; }, [](double v) { return v / 3; });
}

void AddAssignments(Table& table) {
  const Call add = [](A x) { return x[0].Clone() += x[1]; };
  table.Add({.name = "+=",
             .inputs = {kMatrix, {{19}}},
             .call = add,
             .reference = Binary(Plus),
             .types = kNumbers});
  table.Add({"-=", {kMatrix, kMatrix}, [](A x) { return x[0].Clone() -= x[1]; }, Binary(Minus)});
  table.Add({"*=", {kMatrix, kMatrix}, [](A x) { return x[0].Clone() *= x[1]; }, Binary(Times)});
  table.Add({"/=", {kMatrix, kPositive}, [](A x) { return x[0].Clone() /= x[1]; }, Binary(Over)});
  table.Add(
      {.name = "+= its own transpose",
       .inputs = {{{kN, kN}}},
       .call = [](A x) { return NDArray(x[0]) += Transpose(x[0]); },
       .reference =
           [](const HostValues& x) { return Zip(x[0], numpy::Transpose(x[0], {1, 0}), Plus); },
       .differentiable = false});
  table.Refuse(
      {"shape [5, 19] does not fit", {{{19}}, kMatrix}, [](A x) { return NDArray(x[0]) += x[1]; }});
}

void AddActivation(Table& table, const std::string& name, Call call, double (*formula)(double)) {
  table.Add({.name = name,
             .inputs = {kMatrix},
             .call = call,
             .reference = Unary(formula),
             .large = kLarge});
  table.Add({.name = name + " of extremes",
             .inputs = {kExtremes},
             .call = call,
             .reference = Unary(formula),
             .differentiable = false});
  table.Refuse(
      {"(" + name + "): the input is int64", {{.shape = {3}, .dtype = DType::kInt64}}, call});
}

}  // namespace

void AddElementwiseCases(Table& table) {
  AddArithmetic(table);
  AddArithmeticWithNumbers(table);
  AddAssignments(table);
  AddActivation(
      table, "relu", [](A x) { return Relu(x[0]); }, [](double v) { return v < 0 ? 0 : v; });
  AddActivation(
      table, "tanh", [](A x) { return Tanh(x[0]); }, [](double v) { return std::tanh(v); });
  AddActivation(
      table, "sigmoid", [](A x) { return Sigmoid(x[0]); },
      [](double v) { return (1 + std::tanh(v / 2)) / 2; });
  AddActivation(
      table, "silu", [](A x) { return Silu(x[0]); },
      [](double v) { return v == -INFINITY ? 0 : v * (1 + std::tanh(v / 2)) / 2; });
  AddActivation(
      table, "gelu", [](A x) { return Gelu(x[0]); },
      [](double v) {
        return v == -INFINITY ? 0 : v * (1 + std::erf(v / std::numbers::sqrt2)) / 2;
      });
  AddActivation(
      table, "gelu_tanh", [](A x) { return GeluTanh(x[0]); },
      [](double v) {
        const double u = std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v);
        return v == -INFINITY ? 0 : v * (1 + std::tanh(u)) / 2;
      });
  AddActivation(
      table, "leaky_relu", [](A x) { return LeakyRelu(x[0]); },
      [](double v) { return v < 0 ? v / 100 : v; });
  table.Add({"leaky_relu with a negative slope",
             {kMatrix},
             [](A x) { return LeakyRelu(x[0], -2); },
             Unary([](double v) { return v < 0 ? -2 * v : v; })});
}

}  // namespace tally::testing
