// Products, attention and recurrent layers in mixed precision, on any device.
#pragma once

#include <array>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "tally/ops/recurrent/recurrent_op.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {

using MixedCall = std::function<NDArray(const std::vector<NDArray>&)>;

// The result of `call`, and then the gradients of its sum with `head`, all as float32.
inline std::vector<NDArray> ResultAndGradients(const MixedCall& call, std::vector<NDArray> inputs,
                                               const NDArray& head, DType autocast) {
  for (NDArray& input : inputs) {
    input = input.Clone();
    input.AttachGrad();
  }
  const Autocast scope(autocast);
  const Record record;
  const NDArray y = call(inputs);
  EXPECT_EQ(y.dtype(), autocast);
  std::vector<NDArray> all = {Cast(y, DType::kFloat32)};
  Sum(all[0] * head).Backward();
  for (const NDArray& input : inputs) all.push_back(Cast(input.grad(), DType::kFloat32));
  return all;
}

inline NDArray RoundedAsBFloat16(const NDArray& x) {
  return Cast(Cast(x, DType::kBFloat16), DType::kFloat32);
}

// The first `count` of each may differ by this share of the largest value that is expected.
inline void ExpectAllClose(const std::vector<NDArray>& actual, const std::vector<NDArray>& expected,
                           size_t count, double tolerance) {
  for (size_t i = 0; i < count; ++i) {
    EXPECT_LE(Max(Abs(actual[i] - expected[i])).Item<double>(),
              tolerance * Max(Abs(expected[i])).Item<double>())
        << i;
  }
}

// Sums of integers are exact in any order, and too long for bfloat16.
inline void CheckProductsRoundWeightsAndResultsOnly(const Device& device) {
  const auto integers = [&](const Shape& shape) {
    return Cast(RandomInt(device, shape, -40, 40), DType::kFloat32);
  };
  const NDArray x = integers({2, 19, 37}), weight = integers({37, 37});
  const NDArray bias = integers({37}) * 9 + 0.25, head = integers({2, 19, 37});
  const std::array<MixedCall, 4> calls = {
      [](const auto& v) { return Linear(v[0], v[1], v[2]); },
      [](const auto& v) { return MatMul(v[0], v[1]); },
      [](const auto& v) { return MatMul(v[0], BroadcastTo(v[1], {2, 37, 37})); },
      // The second use adds to the weight's gradient.
      [](const auto& v) {
        return Concat({Linear(Slice(v[0], 0, 0, 1), v[1]), Linear(Slice(v[0], 0, 1, 2), v[1])}, 0);
      }};
  for (size_t i = 0; i < calls.size(); ++i) {
    SCOPED_TRACE(i);
    const auto inputs = [&](const NDArray& w) {
      return i == 0 ? std::vector{x, w, bias} : std::vector{x, w};
    };
    const auto exact = ResultAndGradients(calls[i], inputs(weight), head, DType::kFloat32);
    const auto mixed = ResultAndGradients(calls[i], inputs(weight * 1.001), head, DType::kBFloat16);
    for (size_t j = 0; j < exact.size(); ++j) {
      EXPECT_EQ(Values(mixed[j]), Values(j < 2 ? RoundedAsBFloat16(exact[j]) : exact[j])) << j;
    }
  }
}

inline void CheckMixedAttention(const Device& device) {
  struct Sizes {
    int64_t queries, keys, key_heads, width;
    DType bias_type;
  };
  for (const auto [queries, keys, key_heads, width, bias_type] :
       {Sizes{35, 131, 2, 5, DType::kFloat32}, Sizes{35, 35, 1, 19, DType::kBFloat16},
        Sizes{9, 11, 2, 300, DType::kFloat32}}) {
    SCOPED_TRACE(width);
    const auto draw = [&](const Shape& shape) {
      return RoundedAsBFloat16(RandomNormal(device, shape));
    };
    const std::vector<NDArray> inputs = {draw({2, queries, 2 * width}),
                                         draw({2, keys, key_heads * width}),
                                         draw({2, keys, key_heads * 3}), draw({queries, keys})};
    const NDArray head = draw({2, queries, 6});
    const auto run = [&, shared = key_heads](DType type_of_bias, DType autocast) {
      const MixedCall call = [&](const auto& v) {
        AttentionOptions options{.heads = 2, .causal = true};
        options.key_heads = shared;
        options.align_end = true;
        options.bias = Cast(v[3], type_of_bias);
        return Attention(v[0], v[1], v[2], options);
      };
      return ResultAndGradients(call, inputs, head, autocast);
    };
    ExpectAllClose(run(bias_type, DType::kBFloat16), run(DType::kFloat32, DType::kFloat32), 5,
                   0x1p-6);
  }
}

// Equal scores give weights of 1/256, so sums over several tiles and blocks are exact.
inline void CheckAttentionRoundsItsSumsOnce(const Device& device) {
  const NDArray values = Cast(RandomInt(device, {256, 4}, 0, 200), DType::kFloat32);
  const NDArray head = Cast(RandomInt(device, {100, 4}, 0, 200), DType::kFloat32);
  const MixedCall call = [&](const auto& v) {
    return Attention(Zeros(device, {100, 2}), Zeros(device, {256, 2}), v[0]);
  };
  const auto mixed = ResultAndGradients(call, {values}, head, DType::kBFloat16);
  EXPECT_EQ(Values(mixed[0]),
            Values(RoundedAsBFloat16(BroadcastTo(Sum(values, 0) / 256, {100, 4}))));
  EXPECT_EQ(Values(mixed[1]), Values(RoundedAsBFloat16(BroadcastTo(Sum(head, 0) / 256, {256, 4}))));
}

// Takes the input, the weights, the biases and two states. The result has the last state in it.
inline MixedCall RecurrenceOf(internal::Cell cell, bool reverse, const NDArray& lengths) {
  return [=](const std::vector<NDArray>& v) {
    std::vector<NDArray> state = {v[5] + v[6]};
    if (cell == internal::Cell::kLstm) state = {v[5], v[6]};
    const std::vector<NDArray> outputs =
        internal::Recur(cell, v[0], {v[1], v[2], v[3], v[4]}, state, reverse, lengths);
    EXPECT_EQ(outputs.back().dtype(), DType::kFloat32);
    return outputs.front() + Cast(outputs.back(), outputs.front().dtype());
  };
}

inline void CheckMixedRecurrences(const Device& device) {
  constexpr int64_t kHidden = 35;
  for (const auto cell : {internal::Cell::kLstm, internal::Cell::kGru}) {
    for (const auto& [steps, batch] : {std::pair<int64_t, int64_t>(5, 7), {2, 3}, {4, 1}}) {
      SCOPED_TRACE(internal::Message(CellName(cell), ", ", steps, " steps"));
      const int64_t width = GateCount(cell) * kHidden;
      const NDArray lengths = batch == 7 ? RandomInt(device, {batch}, 1, steps + 1) : NDArray();
      const MixedCall call = RecurrenceOf(cell, /*reverse=*/batch != 3, lengths);
      std::vector<NDArray> inputs;
      for (const Shape& shape : std::vector<Shape>{{steps, batch, 6},
                                                   {width, 6},
                                                   {width, kHidden},
                                                   {width},
                                                   {width},
                                                   {batch, kHidden},
                                                   {batch, kHidden}}) {
        inputs.push_back(RandomNormal(device, shape) * 0.2);
      }
      const NDArray head = RandomNormal(device, {steps, batch, kHidden});
      ExpectAllClose(ResultAndGradients(call, inputs, head, DType::kBFloat16),
                     ResultAndGradients(call, inputs, head, DType::kFloat32), 8, 0x1p-6);

      // Outside Autocast, weights in bfloat16 are only widened.
      std::vector<NDArray> frozen = inputs;
      for (int i = 1; i <= 4; ++i) {
        frozen[i] = Cast(inputs[i], DType::kBFloat16);
        inputs[i] = Cast(frozen[i], DType::kFloat32);
      }
      ExpectAllClose(ResultAndGradients(call, frozen, head, DType::kFloat32),
                     ResultAndGradients(call, inputs, head, DType::kFloat32), 2, 1e-5);
    }
  }
}

// A gate of 0.999, or a state that changes so little, would round to no change at all.
inline void CheckACellCanForgetSlowly(const Device& device) {
  constexpr int64_t kSteps = 100;
  const NDArray zeros = Zeros(device, {4, 1}), one = Ones(device, {1, 1});
  const NDArray bias = FromVector<float>(device, {0, 7, 0, 0}, {4});
  const Autocast autocast(DType::kBFloat16);
  const std::vector<NDArray> outputs =
      internal::Recur(internal::Cell::kLstm, Zeros(device, {kSteps, 1, 1}),
                      {zeros, zeros, bias, bias * 0}, {one, one}, /*reverse=*/false);
  EXPECT_NEAR(outputs.back().Item<double>(), std::pow(1 + std::exp(-7), -kSteps), 1e-4);
}

}  // namespace tally::testing
