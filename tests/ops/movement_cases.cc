// Operators that fill, copy, convert, view or pick values.

#include <cmath>

#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;

const Input kBrick = {{3, kN, 4}};

Tensor Same(V x) { return x[0]; }

Reference Constant(double value) {
  return [value](V x) { return Generate({x.n, 19}, [&](const Index&) { return value; }); };
}

void AddFills(Table& table) {
  const auto add = [&](const char* name, DType dtype, double value, Call call) {
    table.Add({.name = name,
               .call = call,
               .reference = Constant(value),
               .types = {dtype},
               .differentiable = false,
               .large = kLarge});
  };
  add("zeros", DType::kFloat32, 0, [](A x) { return Zeros(x.device, {x.n, 19}); });
  add("ones", DType::kFloat32, 1, [](A x) { return Ones(x.device, {x.n, 19}); });
  add("full", DType::kInt64, -7, [](A x) { return Full(x.device, {x.n, 19}, -7, DType::kInt64); });
  table.Refuse({"shape [-1] has a negative size", {}, [](A x) { return Zeros(x.device, {-1}); }});
  table.Refuse({"uint8 cannot hold the number 256", {}, [](A x) {
                  return Full(x.device, {2}, 256, DType::kUInt8);
                }});
}

void AddCopies(Table& table) {
  table.Add({.name = "clone",
             .inputs = {kMatrix},
             .call = [](A x) { return x[0].Clone(); },
             .reference = Same,
             .types = kAllTypes,
             .large = kLarge});
  table.Add({.name = "copy from a row",
             .inputs = {kMatrix, {{19}}},
             .call =
                 [](A x) {
                   NDArray target = x[0].Detach().Clone();
                   target.CopyFrom(x[1]);
                   return target;
                 },
             .reference = Binary([](double, double source) { return source; }),
             .types = kAllTypes,
             .differentiable = false});
  table.Add({.name = "copy between overlapping slices",
             .inputs = {kMatrix},
             .call =
                 [](A x) {
                   Slice(x[0], 1, 1, 19).CopyFrom(Slice(x[0], 1, 0, 18));
                   return x[0];
                 },
             .reference =
                 [](V x) {
                   return Generate(x[0].shape, [&](const Index& i) {
                     return x[0].At({i[0], i[1] > 0 ? i[1] - 1 : 0});
                   });
                 },
             .types = kAllTypes,
             .differentiable = false});

  const auto cast = [&](const char* name, DType to, Call call, const Reference& reference) {
    table.Add({.name = name,
               .inputs = {kMatrix},
               .call = call,
               .reference = reference,
               .types = kAllTypes,
               .result_type = to,
               .differentiable = internal::IsFloating(to)});
  };
  cast("cast to float32", DType::kFloat32, [](A x) { return Cast(x[0], DType::kFloat32); }, Same);
  table.cases.back().smooth = false;
  cast("cast to float64", DType::kFloat64, [](A x) { return Cast(x[0], DType::kFloat64); }, Same);
  cast(
      "cast to int64", DType::kInt64, [](A x) { return Cast(x[0], DType::kInt64); },
      Unary([](double v) { return std::trunc(v); }));
  cast(
      "cast to uint8", DType::kUInt8, [](A x) { return Cast(x[0], DType::kUInt8); },
      Unary([](double v) { return v < 0 ? 0 : std::trunc(v); }));
  cast(
      "cast to bool", DType::kBool, [](A x) { return Cast(x[0], DType::kBool); },
      Unary([](double v) { return v == 0 ? 0.0 : 1.0; }));
  table.Add({.name = "cast saturates",
             .inputs = {{.shape = {4}, .values = {NAN, INFINITY, -0x1p40, 0x1p31}}},
             .call = [](A x) { return Cast(x[0], DType::kInt32); },
             .reference = [](V) { return Tensor{{4}, {0, 0x1p31 - 1, -0x1p31, 0x1p31 - 1}}; },
             .result_type = DType::kInt32,
             .differentiable = false});
}

void AddViews(Table& table) {
  const auto add = [&](const char* name, Call call, const Reference& reference) {
    table.Add({.name = name,
               .inputs = {kBrick},
               .call = call,
               .reference = reference,
               .types = kAllTypes});
  };
  add(
      "reshape", [](A x) { return Reshape(x[0], {-1, 6}); },
      [](V x) { return Tensor{{2 * x.n, 6}, x[0].values}; });
  add(
      "transpose", [](A x) { return Transpose(x[0]); },
      [](V x) { return numpy::Transpose(x[0], {0, 2, 1}); });
  add(
      "permute", [](A x) { return Permute(x[0], {-1, 0, 1}); },
      [](V x) { return numpy::Transpose(x[0], {2, 0, 1}); });
  add(
      "slice", [](A x) { return Slice(x[0], 2, 1, -1); },
      [](V x) { return numpy::Take(x[0], {{2}, {1, 2}}, 2); });

  table.Refuse({"the 60 elements of shape [3, 5, 4] do not fill shape [7, -1]", {kBrick}, [](A x) {
                  return Reshape(x[0], {7, -1});
                }});
  table.Refuse({"shape [3] has no axis", {{{3}}}, [](A x) { return Transpose(x[0]); }});
  table.Refuse({"must list each axis", {kBrick}, [](A x) { return Permute(x[0], {0, 0, 1}); }});
  table.Refuse(
      {"[2, 4) is no range of axis 0", {kBrick}, [](A x) { return Slice(x[0], 0, 2, 4); }});
}

void AddGathers(Table& table) {
  const Call rows = [](A x) { return Gather(x[0], 0, x[1]); };
  const Call columns = [](A x) { return Gather(x[0], -2, x[1]); };
  const auto take = [](int axis) { return [axis](V x) { return numpy::Take(x[0], x[1], axis); }; };
  table.Add({.name = "gather rows",
             .inputs = {{{4, 19}}, {{kN}, -4, 3, DType::kInt64}},
             .call = rows,
             .reference = take(0),
             .types = kAllTypes,
             .large = 2 * kLarge});
  table.Add({.name = "gather by a matrix",
             .inputs = {{{kN, 4, 3}}, {{2, 3}, -4, 3, DType::kInt32}},
             .call = columns,
             .reference = take(1),
             .large = 4501});
  table.Add({"gather by a scalar", {{{4, kN}}, {{}, -4, 3, DType::kInt64}}, rows, take(0)});

  const auto indices = [](std::vector<double> values) {
    return Input{.shape = {3}, .dtype = DType::kInt64, .values = std::move(values)};
  };
  table.Refuse({"the indices are float32", {kMatrix, {{3}}}, rows});
  table.Refuse({"shape [3] has no axis -2", {{{3}}, indices({0})}, columns});
  table.Refuse(
      {"more than 8 axes", {{{1, 1, 1, 1, 1}}, {{1, 1, 1, 1, 1}, 0, 0, DType::kInt64}}, rows});
  table.Refuse(
      {.message = "(gather): index 5 at position 1 is out of range for axis 0 of shape [5, 19]",
       .inputs = {kMatrix, indices({4, 5, 6})},
       .call = rows,
       .by_kernel = true});
  table.Refuse({.message = "index -6 at position 2",
                .inputs = {kMatrix, indices({0, -5, -6})},
                .call = rows,
                .by_kernel = true});
  table.Refuse({.message = "index 0 at position 0",
                .inputs = {{{0, 2}}, indices({0})},
                .call = rows,
                .by_kernel = true});
}

}  // namespace

void AddMovementCases(Table& table) {
  AddFills(table);
  AddCopies(table);
  AddViews(table);
  AddGathers(table);
}

}  // namespace tally::testing
