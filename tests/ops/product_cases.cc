#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;

void AddMatMul(Table& table) {
  const Call call = [](A x) { return MatMul(x[0], x[1]); };
  const auto add = [&](const char* name, const Shape& a, const Shape& b, int64_t large = 0) {
    table.Add({.name = name,
               .inputs = {{a}, {b}},
               .call = call,
               .reference = [](V x) { return numpy::MatMul(x[0], x[1]); },
               .large = large});
  };
  add("matrix by matrix", {kN, 23}, {23, 19}, 2001);
  add("matrices of any depth", {3, kN}, {kN, 4});
  add("vector by vector", {kN}, {kN});
  add("vector by matrix", {7}, {7, kN});
  add("matrix by vector", {kN, 7}, {7});
  add("vector by batch", {3}, {kN, 3, 4});
  add("batch by vector", {kN, 4, 3}, {3});
  add("batch by batch", {kN, 11, 13}, {kN, 13, 17}, 250);
  add("batch of large matrices", {2, kN, 23}, {2, 23, 19}, 2001);
  add("batch by matrix", {2, kN, 3}, {3, 4});
  add("matrix by batch", {4, 3}, {kN, 3, 2});
  add("batches that broadcast", {kN, 1, 2, 3}, {4, 3, 5});

  table.Refuse(
      {"(matmul): [2, 3] has 3 columns, but [4, 5] has 4 rows", {{{2, 3}}, {{4, 5}}}, call});
  table.Refuse({"[2, 2, 3] has 3 columns, but [4] has 4 rows", {{{2, 2, 3}}, {{4}}}, call});
  table.Refuse({"shapes [2] and [5] cannot be broadcast", {{{2, 3, 4}}, {{5, 4, 3}}}, call});
  table.Refuse({"include a scalar", {{{}}, {{3}}}, call});
  table.Refuse({"float32 and float64", {{{3}}, {.shape = {3}, .dtype = DType::kFloat64}}, call});
  const Input integers = {.shape = {3, 3}, .dtype = DType::kInt32};
  table.Refuse({"the input is int32", {integers, integers}, call});
}

Tensor Linear(V x) { return numpy::MatMul(x[0], numpy::Transpose(x[1], {1, 0})); }

Tensor Affine(V x) {
  return Zip(Linear(x), x[2], [](double a, double b) { return a + b; });
}

void AddDense(Table& table) {
  const Call linear = [](A x) { return Linear(x[0], x[1]); };
  const Call affine = [](A x) { return Linear(x[0], x[1], x[2]); };
  table.Add({.name = "dense",
             .inputs = {{{kN, 23}}, {{19, 23}}, {{19}}},
             .call = affine,
             .reference = Affine,
             .large = 2001});
  table.Add({"dense without a bias", {{{kN, 7}}, {{3, 7}}}, linear, Linear});
  table.Add({"dense of a vector", {{{7}}, {{kN, 7}}, {{kN}}}, affine, Affine});
  table.Add({"dense of sequences", {{{2, 3, kN}}, {{4, kN}}, {{4}}}, affine, Affine});

  // The second gradient of each operand is added in place.
  table.Add({.name = "dense with shared weights",
             .inputs = {{{kN, 7}}, {{7, 7}}, {{7}}},
             .call = [](A x) { return Linear(Linear(x[0], x[1], x[2]), x[1], x[2]); },
             .reference = [](V x) { return Affine({x.n, {Affine(x), x[1], x[2]}}); }});

  constexpr const char* kMismatch =
      "(dense): the input has 64 features, but weight [32, 128] expects 128";
  table.Refuse({kMismatch, {{{8, 64}}, {{32, 128}}}, linear});
  table.Refuse({kMismatch, {{{2, 8, 64}}, {{32, 128}}}, linear});
  table.Refuse({"the bias is [1, 3], but weight [3, 7] expects [3]",
                {{{2, 7}}, {{3, 7}}, {{1, 3}}},
                affine});
  table.Refuse({"weight [7] must have two axes", {{{2, 7}}, {{7}}}, linear});
  table.Refuse({"the input is a scalar", {{{}}, {{1, 1}}}, linear});
  table.Refuse(
      {"uint8 and float32", {{.shape = {2, 7}, .dtype = DType::kUInt8}, {{3, 7}}}, linear});
}

}  // namespace

void AddProductCases(Table& table) {
  AddMatMul(table);
  AddDense(table);
}

}  // namespace tally::testing
