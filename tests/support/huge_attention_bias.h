#pragma once

#include <limits>

#include "tests/support/runtime_test.h"

namespace tally::testing {

// Models hide keys by a huge finite bias. Where it hides them all, it rounds their scores to one
// number, so the gradient must find equal weights as the result does.
inline void CheckHugeAttentionBias(const Device& device) {
  for (const float hidden : {-1e9F, std::numeric_limits<float>::lowest()}) {
    const NDArray keys = FromVector<float>(device, {1, 2, 3, 4}, {4, 1});
    NDArray values = keys.Clone();
    NDArray bias = Full(device, {4}, hidden);
    values.AttachGrad();
    bias.AttachGrad();
    const Record record;
    const NDArray y = Attention(Ones(device, {2, 1}), keys, values, {.bias = bias});
    y.Backward();
    const auto near = ::testing::FloatNear(1e-6);
    EXPECT_THAT(Values(y), ::testing::Pointwise(near, Floats(2, 2.5)));
    EXPECT_THAT(Values(values.grad()), ::testing::Pointwise(near, Floats(4, 0.5)));
    EXPECT_THAT(Values(bias.grad()), ::testing::Pointwise(near, Floats{-0.75, -0.25, 0.25, 0.75}));
  }
}

}  // namespace tally::testing
