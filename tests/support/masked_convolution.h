#pragma once

#include "tests/support/runtime_test.h"

namespace tally::testing {

// Whether what lies under a kernel's zeros changes a bit of the result, and of the input's
// gradient. The kernel's last row is zero, so the image's last row reaches only the last output
// row, and the first row of the result's gradient only the first of the input's.
inline std::vector<bool> MaskLeaks(const Device& device, int64_t channels, bool winograd) {
  const auto images = [&] {
    return Permute(RandomNormal(device, {4, 6, 6, channels}), {0, 3, 1, 2});
  };
  const auto rows = [&](const Floats& factors) {
    return FromVector(device, factors, {static_cast<int64_t>(factors.size()), 1});
  };
  const NDArray weight = RandomNormal(device, {channels, channels, 3, 3}) * rows({1, 1, 0});
  const NDArray x = images();
  const NDArray head = images();
  const auto run = [&](float factor) {
    NDArray input = x * rows({1, 1, 1, 1, 1, factor});
    input.AttachGrad();
    const Record record;
    const NDArray y = Convolve(input, weight, {.padding = 1, .winograd = winograd});
    y.Backward(head * rows({factor, 1, 1, 1, 1, 1}));
    return std::vector{Values(Slice(y, 2, 0, 5)), Values(Slice(input.grad(), 2, 1, 6))};
  };
  const std::vector<Floats> plain = run(1);
  const std::vector<Floats> loud = run(1e6);
  return {plain[0] != loud[0], plain[1] != loud[1]};
}

}  // namespace tally::testing
