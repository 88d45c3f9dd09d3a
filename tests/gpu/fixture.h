#pragma once

#include <cstdlib>
#include <string_view>

#include "tests/cuda_sim/controls.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {

// Runs on the simulator or on a card. Without either it skips, or fails if TALLY_REQUIRE_GPU is 1.
// On the simulator, a complaint that the test has not taken fails it.
class GpuTest : public RuntimeTest {
 protected:
  void SetUp() override {
    if (Runtime::GpuCount() > 0) {
      gpu_ = runtime_.gpu();
      return;
    }
    const char* required = std::getenv("TALLY_REQUIRE_GPU");
    if (required != nullptr && std::string_view(required) == "1") FAIL() << "There is no GPU";
    GTEST_SKIP() << "There is no GPU";
  }

  void TearDown() override {
    if (sim_ == nullptr) return;
    EXPECT_THAT(sim_->TakeComplaints(), ::testing::IsEmpty());
    sim_->Reset();
  }

  Device gpu_ = cpu_;
  sim::Controls* const sim_ = sim::Get();  // Null on a card.
};

}  // namespace tally::testing
