#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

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
// has a part in the result, the last state is added to each position. Lengths come last, and are
// cut down to the steps.
template <Cell kCell, bool kReverse, bool kLengths>
NDArray CallRecurrent(A x) {
  const NDArray lengths =
      kLengths ? Minimum(x.arrays.back(), static_cast<double>(x[0].shape()[0])) : NDArray();
  const std::vector<NDArray> outputs =
      internal::Recur(kCell, x[0], {x[1], x[2], x[3], x[4]},
                      {x.arrays.begin() + 5, x.arrays.end() - kLengths}, kReverse, lengths);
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

template <Cell kCell, bool kReverse, bool kLengths>
Tensor RecurrentByTheBook(V x) {
  const int64_t steps = x[0].shape[0];
  const int64_t batch = x[0].shape[1];
  const int64_t size = x[2].shape[1];
  const Tensor zeros{{batch, size}, std::vector<double>(batch * size)};
  Tensor h = x.tensors.size() - kLengths > 5 ? x[5] : zeros;
  Tensor c = x.tensors.size() - kLengths > 6 ? x[6] : zeros;
  Tensor y{{steps, batch, size}, std::vector<double>(steps * batch * size)};
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t row = 0; row < batch; ++row) {
      const int64_t length =
          kLengths ? std::min(steps, static_cast<int64_t>(x.tensors.back().values[row])) : steps;
      if (step >= length) continue;
      const int64_t at = (kReverse ? length - 1 - step : step) * batch + row;
      double* state = &h.values[row * size];
      StepByTheBook(kCell, AffineOfRow(x[1], x[3], &x[0].values[at * x[0].shape[2]]),
                    AffineOfRow(x[2], x[4], state), size, state, &c.values[row * size]);
      std::copy_n(state, size, &y.values[at * size]);
    }
  }
  const Tensor& last = kCell == Cell::kLstm ? c : h;
  return Zip(y, Zip(h, last, [](double a, double b) { return a * 0.5 + b * 0.25; }), Plus);
}

template <Cell kCell, bool kReverse, bool kLengths = false>
void AddRecurrent(Table& table, const char* name, int64_t steps, int64_t batch, int64_t size,
                  bool has_state, int64_t large = 0) {
  const int64_t width = GateCount(kCell) * size;
  std::vector<Input> inputs = {{{steps, batch, 2}, -1, 1},
                               {{width, 2}, -1, 1},
                               {{width, size}, -0.25, 0.25},
                               {{width}, -1, 1},
                               {{width}, -1, 1}};
  if (has_state) inputs.insert(inputs.end(), kCell == Cell::kLstm ? 2 : 1, {{batch, size}, -1, 1});
  if (kLengths) {
    inputs.push_back({.shape = {batch},
                      .dtype = kReverse ? DType::kInt64 : DType::kInt32,
                      .values = {1, 99, 0, 3, 14}});
  }
  table.Add({.name = name,
             .inputs = inputs,
             .call = CallRecurrent<kCell, kReverse, kLengths>,
             .reference = RecurrentByTheBook<kCell, kReverse, kLengths>,
             .large = large});
}

void AddRecurrentCases(Table& table) {
  using enum Cell;
  AddRecurrent<kLstm, false>(table, "lstm from zero", 4, kN, 9, false, 301);
  AddRecurrent<kLstm, true>(table, "lstm backwards from a state", kN, 2, 3, true);
  AddRecurrent<kGru, false>(table, "gru from a state", 4, kN, 9, true, 301);
  AddRecurrent<kGru, true>(table, "gru backwards from zero", kN, 2, 3, false);
  AddRecurrent<kLstm, false, true>(table, "lstm with lengths", 4, kN, 3, true);
  AddRecurrent<kLstm, true, true>(table, "lstm backwards with lengths", kN, 5, 2, true);
  AddRecurrent<kGru, false, true>(table, "gru with lengths", kN, 5, 2, false);
  AddRecurrent<kGru, true, true>(table, "gru backwards with lengths", 4, kN, 9, true, 301);

  const Call gru = [](A x) {
    return internal::Recur(kGru, x[0], {x[1], x[1], x[2], x[2]}, {}, false, x[3]).front();
  };
  for (const int length : {-1, 8}) {
    table.Refuse({.message = internal::Message("sequence 1 has length ", length,
                                               ", but must have from 0 to the input's 7 steps"),
                  .inputs = {{{7, 2, 1}},
                             {{3, 1}},
                             {{3}},
                             {.shape = {2},
                              .dtype = DType::kInt64,
                              .values = {7, static_cast<double>(length)}}},
                  .call = gru,
                  .by_kernel = true});
  }
}

// AttentionOptions, on the host. The arrays may be null.
struct BookOptions {
  int64_t heads = 1;
  int64_t key_heads = heads;
  bool causal = false;
  bool align_end = false;
  const Tensor* padding = nullptr;
  const Tensor* mask = nullptr;
  const Tensor* bias = nullptr;
  std::optional<double> scale;
};

// Of [batch, length, features].
Tensor AttentionByTheBook(const Tensor& q, const Tensor& k, const Tensor& v,
                          const BookOptions& options = {}) {
  const int64_t depth = q.shape[2] / options.heads;
  const int64_t width = v.shape[2] / options.key_heads;
  const int64_t keys = k.shape[1];
  const int64_t earlier = options.align_end ? keys - q.shape[1] : 0;
  return Generate({q.shape[0], q.shape[1], options.heads * width}, [&](const Index& at) {
    const int64_t head = at[2] / width;
    const int64_t key_head = head / (options.heads / options.key_heads);
    const double* query = &q.values[(at[0] * q.shape[1] + at[1]) * q.shape[2] + head * depth];
    Index pair = {at[0], head, at[1], 0};
    double total = 0;
    double sum = 0;
    for (int64_t j = 0; j < keys && (!options.causal || j <= at[1] + earlier); ++j) {
      const int64_t row = at[0] * keys + j;
      pair.back() = j;
      if (options.padding != nullptr && options.padding->values[row] != 0) continue;
      if (options.mask != nullptr && options.mask->At(pair) == 0) continue;
      const double dot = std::inner_product(query, query + depth,
                                            &k.values[row * k.shape[2] + key_head * depth], 0.0);
      const double weight = std::exp(dot * options.scale.value_or(1 / std::sqrt(depth)) +
                                     (options.bias != nullptr ? options.bias->At(pair) : 0));
      total += weight;
      sum += weight * v.values[row * v.shape[2] + key_head * width + at[2] % width];
    }
    return total == 0 ? 0 : sum / total;
  });
}

Tensor SelfAttentionByTheBook(const Tensor& packed, const BookOptions& options) {
  const int64_t width = packed.shape[2] / (options.heads + 2 * options.key_heads);
  const auto part = [&](int64_t first_head, int64_t heads) {
    return Generate({packed.shape[0], packed.shape[1], heads * width}, [&](const Index& at) {
      return packed.At({at[0], at[1], first_head * width + at[2]});
    });
  };
  return AttentionByTheBook(part(0, options.heads), part(options.heads, options.key_heads),
                            part(options.heads + options.key_heads, options.key_heads), options);
}

// [batch, heads, length, width] to [batch, length, heads * width].
Tensor JoinHeads(const Tensor& x) {
  return {{x.shape[0], x.shape[2], x.shape[1] * x.shape[3]},
          numpy::Transpose(x, {0, 2, 1, 3}).values};
}

Input Bounded(const Shape& shape) { return {shape, -1, 1}; }

Input Flags(const Shape& shape, std::vector<double> values) {
  return {.shape = shape, .dtype = DType::kBool, .values = std::move(values)};
}

void AddAttentionCases(Table& table) {
  const Call two_heads = [](A x) { return Attention(x[0], x[1], x[2], {.heads = 2}); };
  const Reference unmasked = [](V x) { return AttentionByTheBook(x[0], x[1], x[2], {.heads = 2}); };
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
              Flags({kN, 4}, {0, 0, 1, 0, 1, 1, 1, 1})},
             padded,
             [](V x) { return AttentionByTheBook(x[0], x[1], x[2], {.padding = &x[3]}); }});
  table.Add(
      {.name = "causal self-attention with padding",
       .inputs = {Bounded({2, kN, 12}), Flags({2, kN}, {1, 0, 0, 0, 0, 1, 0})},
       .call =
           [](A x) { return SelfAttention(x[0], {.heads = 2, .causal = true, .padding = x[1]}); },
       .reference =
           [](V x) {
             return SelfAttentionByTheBook(x[0], {.heads = 2, .causal = true, .padding = &x[1]});
           },
       .large = 165});

  // With the identity for values, the result is the weights.
  table.Add({.name = "attention with dropout",
             .inputs = {Bounded({2, kN, 2}),
                        Bounded({2, 3, 2}),
                        {.shape = {2, 3, 3}, .values = {1, 0, 0, 0, 1, 0, 0, 0, 1}}},
             .call = [](A x) { return Attention(x[0], x[1], x[2], {.dropout = 0.25}); },
             .property =
                 [](V x, const Tensor& result) {
                   const Tensor weights = AttentionByTheBook(x[0], x[1], x[2]);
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
      {"the padding is bool [3, 2]", {factor, factor, factor, Flags({3, 2}, {0})}, padded});
  table.Refuse({"heads is 0", {{{2, 6}}}, [](A x) { return SelfAttention(x[0], {.heads = 0}); }});
  table.Refuse(
      {"the rate is 2", {{{2, 6}}}, [](A x) { return SelfAttention(x[0], {.dropout = 2}); }});
}

void AddMaskedAttentionCases(Table& table) {
  const Call masked = [](A x) {
    return Attention(x[0], x[1], x[2], {.heads = 2, .mask = x[3], .scale = -0.75});
  };
  table.Add({"attention with a scale, and a mask that hides all from one query",
             {Bounded({kN, 3, 4}), Bounded({kN, 4, 4}), Bounded({kN, 4, 2}),
              Flags({kN, 1, 3, 4}, {1, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1})},
             masked,
             [](V x) {
               return AttentionByTheBook(x[0], x[1], x[2],
                                         {.heads = 2, .mask = &x[3], .scale = -0.75});
             }});

  const Call biased = [](A x) { return Attention(x[0], x[1], x[2], {.heads = 2, .bias = x[3]}); };
  const auto add_biased = [&](const char* name, Input bias) {
    table.Add(
        {name,
         {Bounded({kN, 2, 4}), Bounded({kN, 3, 4}), Bounded({kN, 3, 2}), std::move(bias)},
         biased,
         [](V x) { return AttentionByTheBook(x[0], x[1], x[2], {.heads = 2, .bias = &x[3]}); }});
  };
  const double hidden = -INFINITY;
  add_biased("attention with a bias for each head", Bounded({2, 2, 3}));
  add_biased("attention with a bias for each sample's keys", Bounded({kN, 1, 1, 3}));
  add_biased("attention with infinities in the bias",
             {.shape = {2, 3}, .values = {hidden, hidden, hidden, 0.5, hidden, -1}});
  table.Add(
      {.name = "grouped self-attention with a bias and a mask",
       .inputs = {Bounded({2, kN, 8}), Bounded({kN, kN}), Flags({4, 1, kN}, {1, 1, 1, 0, 1, 1, 1})},
       .call =
           [](A x) {
             return SelfAttention(
                 x[0], {.heads = 4, .causal = true, .mask = x[2], .bias = x[1], .key_heads = 2});
           },
       .reference =
           [](V x) {
             return SelfAttentionByTheBook(
                 x[0], {.heads = 4, .key_heads = 2, .causal = true, .mask = &x[2], .bias = &x[1]});
           },
       .large = 139});
  table.Add(
      {"attention with a bias that one of two leading axes shares",
       {Bounded({2, kN, 2, 2}), Bounded({2, kN, 3, 2}), Bounded({2, kN, 3, 1}),
        Bounded({kN, 1, 2, 3})},
       [](A x) { return Reshape(Attention(x[0], x[1], x[2], {.bias = x[3]}), {2 * x.n, 2, 1}); },
       [](V x) {
         const auto joined = [&](const Tensor& t) {
           return Tensor{{2 * x.n, t.shape[2], t.shape[3]}, t.values};
         };
         const Tensor bias = Generate({2 * x.n, 1, 2, 3}, [&](const Index& at) {
           return x[3].At({at[0] % x.n, 0, at[2], at[3]});
         });
         return AttentionByTheBook(joined(x[0]), joined(x[1]), joined(x[2]), {.bias = &bias});
       }});

  const Input factor = {{2, 3, 4}};
  table.Refuse({"the mask is float32 [3, 3], but must be bool and broadcast to [2, 2, 3, 3]",
                {factor, factor, factor, {{3, 3}}},
                masked});
  table.Refuse({"the mask is bool [2, 3]", {factor, factor, factor, Flags({2, 3}, {1})}, masked});
  table.Refuse(
      {"the bias is float32 [1, 2, 2, 3, 3]", {factor, factor, factor, {{1, 2, 2, 3, 3}}}, biased});
  table.Refuse({"the bias is float64 [3], but must be float32",
                {factor, factor, factor, {.shape = {3}, .dtype = DType::kFloat64}},
                biased});
  table.Refuse({"the scale is inf", {{{2, 6}}}, [](A x) {
                  return SelfAttention(x[0], {.scale = INFINITY});
                }});
}

void AddAttentionLayoutCases(Table& table) {
  const Call cached = [](A x) {
    return Attention(x[0], x[1], x[2],
                     {.heads = 2, .causal = true, .key_heads = 1, .align_end = true});
  };
  const Reference from_the_end = [](V x) {
    return AttentionByTheBook(x[0], x[1], x[2],
                              {.heads = 2, .key_heads = 1, .causal = true, .align_end = true});
  };
  table.Add({"attention after any number of cached keys",
             {Bounded({2, 3, 4}), Bounded({2, kN, 2}), Bounded({2, kN, 3})},
             cached,
             from_the_end});
  table.Add({.name = "attention of queries that begin before the keys",
             .inputs = {Bounded({2, kN, 4}), Bounded({2, 3, 2}), Bounded({2, 3, 3})},
             .call = cached,
             .reference = from_the_end,
             .large = 3001});
  table.Add({"causal attention to more keys than any query sees",
             {Bounded({2, 2, 2}), Bounded({2, kN, 2}), Bounded({2, kN, 3})},
             [](A x) { return Attention(x[0], x[1], x[2], {.causal = true}); },
             [](V x) { return AttentionByTheBook(x[0], x[1], x[2], {.causal = true}); }});
  table.Add({"attention with an axis of heads",
             {Bounded({kN, 4, 2, 2}), Bounded({kN, 2, 3, 2}), Bounded({kN, 2, 3, 3}),
              Flags({kN, 3}, {0, 1, 0, 0})},
             [](A x) {
               const NDArray y = Attention(x[0], x[1], x[2], {.padding = x[3], .head_axis = true});
               return Reshape(Transpose(y, 1, 2), {x.n, 2, 12});
             },
             [](V x) {
               return AttentionByTheBook(JoinHeads(x[0]), JoinHeads(x[1]), JoinHeads(x[2]),
                                         {.heads = 4, .key_heads = 2, .padding = &x[3]});
             }});
  table.Add({"attention to views of one projection",
             {Bounded({2, kN, 4, 3})},
             [](A x) {
               const NDArray heads = Transpose(x[0], 1, 2);
               const NDArray y = Attention(Slice(heads, 1, 0, 2), Slice(heads, 1, 2, 3),
                                           Slice(heads, 1, 3, 4), {.head_axis = true});
               return Reshape(Transpose(y, 1, 2), {2, x.n, 6});
             },
             [](V x) {
               return SelfAttentionByTheBook({{2, x.n, 12}, x[0].values},
                                             {.heads = 2, .key_heads = 1});
             }});

  const Call by_axis = [](A x) { return Attention(x[0], x[1], x[2], {.head_axis = true}); };
  const Input factor = {{2, 3, 4}};
  table.Refuse(
      {"key_heads is 2, but must divide the 3 heads", {{{3, 3, 4}}, factor, factor}, by_axis});
  table.Refuse(
      {"the values are [1, 3, 4], but must have 2 heads", {factor, factor, {{1, 3, 4}}}, by_axis});
  table.Refuse(
      {"[3, 4], but must be [..., heads, length, width]", {factor, {{3, 4}}, factor}, by_axis});
  table.Refuse({"in their numbers of heads, which are 2 and 1", {factor, factor, factor}, cached});
  table.Refuse({"do not divide into 2 heads and twice 1 key heads", {{{2, 6}}}, [](A x) {
                  return SelfAttention(x[0], {.heads = 2, .key_heads = 1});
                }});
  table.Refuse(
      {"set causal too", {{{2, 6}}}, [](A x) { return SelfAttention(x[0], {.align_end = true}); }});
  table.Refuse({"with head_axis, call Attention", {{{1, 2, 6}}}, [](A x) {
                  return SelfAttention(x[0], {.head_axis = true});
                }});
}

// The padding's values are taken out again, unrecorded, so any gradient for them would be wrong.
void AddPaddingRowCase(Table& table) {
  table.Add({"gather with a padding row",
             {{{3, 2}}, {.shape = {kN}, .dtype = DType::kInt64, .values = {1, 2, 2, 1, 0}}},
             [](A x) {
               const NDArray is_padding = Reshape(Equal(x[1], 1), {x.n, 1});
               return Apply(internal::GatherOp(0, /*wraps=*/false, /*padding=*/1), {}, x[0], x[1]) -
                      Where(is_padding, Gather(x[0].Detach(), 0, x[1]), 0);
             },
             [](V x) {
               Tensor rows = x[0];
               rows.values[2] = rows.values[3] = 0;
               return numpy::Take(rows, x[1], 0);
             }});
}

}  // namespace

void AddSequenceCases(Table& table) {
  AddRecurrentCases(table);
  AddAttentionCases(table);
  AddMaskedAttentionCases(table);
  AddAttentionLayoutCases(table);
  AddPaddingRowCase(table);
  table.Refuse(
      {.message = "index -1 at position 1 is out of range",
       .inputs = {{{3, 2}}, {.shape = {2}, .dtype = DType::kInt64, .values = {0, -1}}},
       .call = [](A x) { return Apply(internal::GatherOp(0, /*wraps=*/false), {}, x[0], x[1]); },
       .by_kernel = true});
}

}  // namespace tally::testing
