#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <future>
#include <string>
#include <utility>
#include <vector>

#include "tally/c_api.h"

#define EXPECT_OK(call) EXPECT_EQ(call, kTallyOk) << TallyLastError()

#define EXPECT_FAILS(call, status, text) \
  EXPECT_EQ(call, status);               \
  EXPECT_THAT(TallyLastError(), ::testing::HasSubstr(text))

namespace tally {

using Floats = std::vector<float>;

inline constexpr size_t kBudgetFloats = 1024;

template <typename Function, typename... Arguments>
TallyHandle Make(Function function, Arguments... arguments) {
  TallyHandle handle = 0;
  EXPECT_OK(function(arguments..., &handle));
  return handle;
}

inline Floats Read(TallyArray array) {
  TallyArrayInfo info{};
  EXPECT_OK(TallyArrayDescribe(array, &info));
  Floats values(info.count);
  EXPECT_OK(TallyArrayRead(array, kTallyFloat32, values.data(), values.size()));
  return values;
}

class CApi : public ::testing::Test {
 protected:
  CApi() {
    EXPECT_OK(TallyScopeEnter());
    Start({.threads = 2});
  }
  ~CApi() override {
    TallySetRecording(false);
    EXPECT_OK(TallySetSource("", 0));
    EXPECT_OK(TallyScopeExit());
  }

  void Start(TallyRuntimeOptions options) {
    options.struct_size = sizeof(options);
    runtime_ = Make(TallyRuntimeCreate, &options);
  }

  // With room for kBudgetFloats.
  void StartUnderPressure(std::function<bool(size_t, int)> relieve) {
    relieve_ = std::move(relieve);
    Start({.threads = 2,
           .memory_budget = kBudgetFloats * sizeof(float),
           .on_pressure =
               [](size_t bytes, int32_t attempt, void* test) {
                 return static_cast<CApi*>(test)->relieve_(bytes, attempt);
               },
           .pressure_context = this});
  }

  // Stops the call `first` where it allocates, and begins `second` on another thread, which must
  // then wait. Returns the status of `second`. The runtime must be under pressure.
  TallyStatus Overlap(const std::function<TallyStatus()>& first,
                      const std::function<TallyStatus()>& second) {
    const TallyArray hog = Array(Floats(kBudgetFloats / 2));
    std::vector<TallyArray> crumbs;
    while (Stats().live_bytes < kBudgetFloats * sizeof(float)) crumbs.push_back(Array({0}));
    std::future<TallyStatus> other;
    relieve_ = [&](size_t /*bytes*/, int /*attempt*/) {
      if (TallyRelease(hog) != kTallyOk) return false;
      other = std::async(std::launch::async, second);
      EXPECT_EQ(other.wait_for(std::chrono::milliseconds(30)), std::future_status::timeout);
      return true;
    };
    EXPECT_OK(first());
    const TallyStatus status = other.get();
    for (const TallyArray crumb : crumbs) EXPECT_OK(TallyRelease(crumb));
    return status;
  }

  TallyArray Array(const Floats& values, std::vector<int64_t> shape = {}, const char* name = "x") {
    if (shape.empty()) shape = {std::ssize(values)};
    return Make(TallyArrayCreate, runtime_, name, kTallyFloat32, values.data(), values.size(),
                shape.data(), shape.size());
  }

  TallyNet Mlp(double dropout = 0) {
    const TallyNet net = Make(TallyNetCreate, "mlp");
    EXPECT_OK(TallyNetAddDense(net, 16, kTallyActTanh));
    EXPECT_OK(TallyNetAddDropout(net, dropout));
    EXPECT_OK(TallyNetAddDense(net, 1, kTallyActNone));
    EXPECT_OK(TallyNetInitialize(net, runtime_));
    return net;
  }

  TallyMemoryStats Stats() const {
    TallyMemoryStats stats{.struct_size = sizeof(stats)};
    EXPECT_OK(TallyProfileStats(runtime_, &stats));
    return stats;
  }

  std::vector<std::string> Rows(bool at_peak = false) const {
    std::vector<std::string> rows;
    const auto add = [](const TallyAllocation* row, void* into) {
      static_cast<decltype(rows)*>(into)->push_back(
          std::string(row->scope) + "|" + row->name + "|" + row->role + "|" + row->source + "|" +
          std::to_string(row->requested_bytes) + "/" + std::to_string(row->actual_bytes));
    };
    EXPECT_OK(TallyProfileRows(runtime_, at_peak, add, &rows));
    return rows;
  }

  TallyRuntime runtime_ = 0;
  TallyHandle result_ = 0;
  std::function<bool(size_t, int)> relieve_;
};

}  // namespace tally
