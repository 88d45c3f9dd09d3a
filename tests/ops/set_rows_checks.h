// What SetRows promises on every device, beyond its rows in the operator table.
#pragma once

#include "tests/support/runtime_test.h"

namespace tally::testing {

inline void CheckSetRowsKeepsItsTargetAfterABadIndex(Runtime& runtime, const Device& device) {
  for (const bool captured : {false, true}) {
    SCOPED_TRACE(captured ? "captured" : "eager");
    const NDArray buffer = Zeros(device, {3, 2});
    const auto store = [&](NDArray& slots, NDArray& rows) {
      SetRows(buffer, slots, rows * 2);
      return Sum(buffer);
    };
    const auto replay = Capture(store);
    const auto total_after = [&](const std::vector<int64_t>& values, double number) {
      NDArray slots = FromVector(device, values, {2});
      NDArray rows = Full(device, {2, 2}, number);
      return captured ? replay(slots, rows) : store(slots, rows);
    };
    EXPECT_EQ(total_after({0, 2}, 1).Item<float>(), 8);
    total_after({1, 3}, 5);
    EXPECT_THROW_WITH(runtime.WaitAll(), InvalidArgument,
                      "index 3 at position 1 is out of range for axis 0 of shape [3, 2]");
    EXPECT_EQ(Values(buffer), (Floats{2, 2, 0, 0, 2, 2}));
    total_after({1, -1}, 3);
    EXPECT_EQ(Values(buffer), (Floats{2, 2, 6, 6, 6, 6}));
  }
}

}  // namespace tally::testing
