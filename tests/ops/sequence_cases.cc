#include <algorithm>
#include <cmath>
#include <numeric>

#include "gtest/gtest.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/movement/gather_op.h"
#include "tally/ops/recurrent/recurrent_op.h"
#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;
using internal::Cell;

// The inputs are x, the four weights and, if there is one, the first state. So that every output
// has a part in the result, the last state is added to each position.
template <Cell kCell, bool kReverse>
NDArray CallRecurrent(A x) {
  const std::vector<NDArray> outputs = internal::Recur(
      kCell, x[0], {x[1], x[2], x[3], x[4]}, {x.arrays.begin() + 5, x.arrays.end()}, kReverse);
  return outputs[0] + outputs[1] * 0.5 + outputs.back() * 0.25;
}

std::vector<double> AffineOfRow(const Tensor& weight, const Tensor& bias, const double* row) {
  std::vector<double> result = bias.values;
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] += std::inner_product(row, row + weight.shape[1],
                                    weight.values.data() + i * weight.shape[1], 0.0);
  }
  return result;
}

// `a` and `b` are what the input and the hidden state add to the gates.
void StepByTheBook(Cell cell, const std::vector<double>& a, const std::vector<double>& b,
                   int64_t size, double* h, double* c) {
  for (int64_t i = 0; i < size; ++i) {
    const auto sum = [&](int gate) { return a[gate * size + i] + b[gate * size + i]; };
    const auto open = [&](int gate) { return 1 / (1 + std::exp(-sum(gate))); };
    if (cell == Cell::kLstm) {
      c[i] = open(1) * c[i] + open(0) * std::tanh(sum(2));
      h[i] = open(3) * std::tanh(c[i]);
    } else {
      const double candidate = std::tanh(a[2 * size + i] + open(0) * b[2 * size + i]);
      h[i] = (1 - open(1)) * candidate + open(1) * h[i];
    }
  }
}

template <Cell kCell, bool kReverse>
Tensor RecurrentByTheBook(V x) {
  const int64_t steps = x[0].shape[0];
  const int64_t batch = x[0].shape[1];
  const int64_t size = x[2].shape[1];
  const Tensor zeros{{batch, size}, std::vector<double>(batch * size)};
  Tensor h = x.tensors.size() > 5 ? x[5] : zeros;
  Tensor c = x.tensors.size() > 6 ? x[6] : zeros;
  Tensor y{{steps, batch, size}, std::vector<double>(steps * batch * size)};
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t row = 0; row < batch; ++row) {
      const int64_t at = (kReverse ? steps - 1 - step : step) * batch + row;
      double* state = &h.values[row * size];
      StepByTheBook(kCell, AffineOfRow(x[1], x[3], &x[0].values[at * x[0].shape[2]]),
                    AffineOfRow(x[2], x[4], state), size, state, &c.values[row * size]);
      std::copy_n(state, size, &y.values[at * size]);
    }
  }
  const Tensor& last = kCell == Cell::kLstm ? c : h;
  return Zip(y, Zip(h, last, [](double a, double b) { return a * 0.5 + b * 0.25; }), Plus);
}

template <Cell kCell, bool kReverse>
void AddRecurrent(Table& table, const char* name, int64_t steps, int64_t batch, int64_t size,
                  bool has_state, int64_t large = 0) {
  const int64_t width = GateCount(kCell) * size;
  std::vector<Input> inputs = {{{steps, batch, 2}, -1, 1},
                               {{width, 2}, -1, 1},
                               {{width, size}, -0.25, 0.25},
                               {{width}, -1, 1},
                               {{width}, -1, 1}};
  if (has_state) inputs.insert(inputs.end(), kCell == Cell::kLstm ? 2 : 1, {{batch, size}, -1, 1});
  table.Add({.name = name,
             .inputs = inputs,
             .call = CallRecurrent<kCell, kReverse>,
             .reference = RecurrentByTheBook<kCell, kReverse>,
             .large = large});
}

void AddRecurrentCases(Table& table) {
  using enum Cell;
  AddRecurrent<kLstm, false>(table, "lstm from zero", 4, kN, 9, false, 301);
  AddRecurrent<kLstm, true>(table, "lstm backwards from a state", kN, 2, 3, true);
  AddRecurrent<kGru, false>(table, "gru from a state", 4, kN, 9, true, 301);
  AddRecurrent<kGru, true>(table, "gru backwards from zero", kN, 2, 3, false);
}

// Of [batch, length, features]. `padding` may be null.
Tensor AttentionByTheBook(const Tensor& q, const Tensor& k, const Tensor& v, int64_t heads,
                          bool causal, const Tensor* padding) {
  const int64_t depth = q.shape[2] / heads;
  const int64_t keys = k.shape[1];
  return Generate({q.shape[0], q.shape[1], v.shape[2]}, [&](const Index& at) {
    const int64_t first = at[2] / (v.shape[2] / heads) * depth;
    const double* query = &q.values[(at[0] * q.shape[1] + at[1]) * q.shape[2] + first];
    double total = 0;
    double sum = 0;
    for (int64_t j = 0; j < keys && (!causal || j <= at[1]); ++j) {
      const int64_t row = at[0] * keys + j;
      if (padding != nullptr && padding->values[row] != 0) continue;
      const double dot =
          std::inner_product(query, query + depth, &k.values[row * k.shape[2] + first], 0.0);
      const double weight = std::exp(dot / std::sqrt(depth));
      total += weight;
      sum += weight * v.values[row * v.shape[2] + at[2]];
    }
    return total == 0 ? 0 : sum / total;
  });
}

Tensor SelfAttentionByTheBook(const Tensor& packed, int64_t heads, const Tensor* padding) {
  const int64_t width = packed.shape[2] / 3;
  const auto part = [&](int64_t index) {
    return Generate({packed.shape[0], packed.shape[1], width}, [&](const Index& at) {
      return packed.At({at[0], at[1], index * width + at[2]});
    });
  };
  return AttentionByTheBook(part(0), part(1), part(2), heads, /*causal=*/true, padding);
}

Input Bounded(const Shape& shape) { return {shape, -1, 1}; }

Input Padding(const Shape& shape, std::vector<double> values) {
  return {.shape = shape, .dtype = DType::kBool, .values = std::move(values)};
}

void AddAttentionCases(Table& table) {
  const Call two_heads = [](A x) { return Attention(x[0], x[1], x[2], {.heads = 2}); };
  const Reference unmasked = [](V x) {
    return AttentionByTheBook(x[0], x[1], x[2], 2, false, nullptr);
  };
  table.Add({"attention of any number of queries",
             {Bounded({2, kN, 6}), Bounded({2, 3, 6}), Bounded({2, 3, 4})},
             two_heads,
             unmasked});
  table.Add({"attention to any number of keys",
             {Bounded({1, 3, 4}), Bounded({1, kN, 4}), Bounded({1, kN, 18})},
             two_heads,
             unmasked});
  const Call padded = [](A x) { return Attention(x[0], x[1], x[2], {.padding = x[3]}); };
  table.Add({"attention with a sample that is all padding",
             {Bounded({kN, 2, 3}), Bounded({kN, 4, 3}), Bounded({kN, 4, 2}),
              Padding({kN, 4}, {0, 0, 1, 0, 1, 1, 1, 1})},
             padded,
             [](V x) { return AttentionByTheBook(x[0], x[1], x[2], 1, false, &x[3]); }});
  table.Add(
      {.name = "causal self-attention with padding",
       .inputs = {Bounded({2, kN, 12}), Padding({2, kN}, {1, 0, 0, 0, 0, 1, 0})},
       .call =
           [](A x) { return SelfAttention(x[0], {.heads = 2, .causal = true, .padding = x[1]}); },
       .reference = [](V x) { return SelfAttentionByTheBook(x[0], 2, &x[1]); },
       .large = 165});

  // With the identity for values, the result is the weights.
  table.Add({.name = "attention with dropout",
             .inputs = {Bounded({2, kN, 2}),
                        Bounded({2, 3, 2}),
                        {.shape = {2, 3, 3}, .values = {1, 0, 0, 0, 1, 0, 0, 0, 1}}},
             .call = [](A x) { return Attention(x[0], x[1], x[2], {.dropout = 0.25}); },
             .property =
                 [](V x, const Tensor& result) {
                   const Tensor weights = AttentionByTheBook(x[0], x[1], x[2], 1, false, nullptr);
                   ASSERT_EQ(result.shape, weights.shape);
                   const auto size = static_cast<double>(result.values.size());
                   EXPECT_NEAR(std::ranges::count(result.values, 0), size / 4, 2 * std::sqrt(size));
                   for (size_t i = 0; i < result.values.size(); ++i) {
                     if (result.values[i] == 0) continue;
                     ASSERT_NEAR(result.values[i], weights.values[i] / 0.75, 1e-6);
                   }
                 },
             .large = 2801});

  const Call self = [](A x) { return SelfAttention(x[0], {.heads = 2}); };
  const Input factor = {{2, 3, 4}};
  table.Refuse({"(attention): the queries have 5 features, which do not divide into 2 heads",
                {{{2, 3, 5}}, factor, factor},
                two_heads});
  table.Refuse({"have 9 features, which do not divide into three times 2", {{{2, 3, 9}}}, self});
  table.Refuse({"[12], but must be [..., length, features]", {{{12}}}, self});
  table.Refuse({"may differ only in length", {{{1, 3, 4}}, factor, factor}, two_heads});
  table.Refuse({"may differ only in the last axis", {factor, factor, {{2, 5, 4}}}, two_heads});
  table.Refuse({"the padding is float32 [2, 3], but must be bool [2, 3]",
                {factor, factor, factor, {{2, 3}}},
                padded});
  table.Refuse(
      {"the padding is bool [3, 2]", {factor, factor, factor, Padding({3, 2}, {0})}, padded});
  table.Refuse({"heads is 0", {{{2, 6}}}, [](A x) { return SelfAttention(x[0], {.heads = 0}); }});
  table.Refuse(
      {"the rate is 2", {{{2, 6}}}, [](A x) { return SelfAttention(x[0], {.dropout = 2}); }});
}

}  // namespace

void AddSequenceCases(Table& table) {
  AddRecurrentCases(table);
  AddAttentionCases(table);
  table.Refuse(
      {.message = "index -1 at position 1 is out of range",
       .inputs = {{{3, 2}}, {.shape = {2}, .dtype = DType::kInt64, .values = {0, -1}}},
       .call = [](A x) { return Apply(internal::GatherOp(0, /*wraps=*/false), {}, x[0], x[1]); },
       .by_kernel = true});
}

}  // namespace tally::testing
