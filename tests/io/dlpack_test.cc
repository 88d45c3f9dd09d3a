#include <dlpack/dlpack.h>

#include <random>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using DlpackTest = RuntimeTest;

// Another library's tensor, on floats that equal their positions.
struct ForeignTensor {
  ForeignTensor(std::vector<int64_t> sizes, std::vector<int64_t> steps, int64_t first = 0)
      : shape(std::move(sizes)), strides(std::move(steps)) {
    std::iota(memory.begin(), memory.end(), 0.0F);
    tensor.dl_tensor = {
        memory.data(),        {kDLCPU, 0},  static_cast<int>(shape.size()),
        {kDLFloat, 32, 1},    shape.data(), strides.empty() ? nullptr : strides.data(),
        first * sizeof(float)};
    tensor.manager_ctx = this;
    tensor.deleter = [](DLManagedTensor* self) {
      ++static_cast<ForeignTensor*>(self->manager_ctx)->deletions;
    };
  }

  std::vector<int64_t> shape, strides;
  Floats memory = Floats(256);
  DLManagedTensor tensor{};
  int deletions = 0;
};

TEST_F(DlpackTest, ImportSharesMemoryUntilTheArrayGoes) {
  ForeignTensor foreign({2, 2}, {1, 4}, 1);
  {
    NDArray x = FromDlpack(cpu_, &foreign.tensor);
    x += 100;
    EXPECT_THAT(Values(x), ElementsAre(101, 105, 102, 106));
    EXPECT_EQ(cpu_.memory().reserved_bytes, 0);
    EXPECT_EQ(foreign.deletions, 0);
  }
  EXPECT_THAT(std::span(foreign.memory).first(4), ElementsAre(0, 101, 102, 3));
  EXPECT_EQ(foreign.deletions, 1);
}

TEST_F(DlpackTest, AnyStridesGiveTheRightValues) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> shape, strides;
    std::vector<int64_t> places = {128};
    for (auto axes = random() % 4; axes > 0; --axes) {
      shape.push_back(static_cast<int64_t>(random() % 4));
      strides.push_back(static_cast<int64_t>(random() % 20) - 5);
      std::vector<int64_t> inner;
      for (const int64_t place : places) {
        for (int64_t i = 0; i < shape.back(); ++i) inner.push_back(place + i * strides.back());
      }
      places = std::move(inner);
    }
    ForeignTensor foreign(shape, strides, 128);
    EXPECT_EQ(Values(FromDlpack(cpu_, &foreign.tensor).Clone()),
              Floats(places.begin(), places.end()));
    EXPECT_EQ(foreign.deletions, 1);
  }
  ForeignTensor compact({2, 2}, {});
  compact.tensor.deleter = nullptr;
  EXPECT_THAT(Values(FromDlpack(cpu_, &compact.tensor)), ElementsAre(0, 1, 2, 3));
}

TEST_F(DlpackTest, ARefusedTensorStaysTheCallers) {
  const auto expect_refusal = [&](void (*spoil)(DLTensor&), const char* text) {
    ForeignTensor foreign({4}, {1});
    spoil(foreign.tensor.dl_tensor);
    EXPECT_THROW_WITH(FromDlpack(cpu_, &foreign.tensor), InvalidArgument, text);
    EXPECT_EQ(foreign.deletions, 0);
  };
  expect_refusal([](DLTensor& t) { t.dtype.bits = 16; }, "code 2, 16 bits and 1 lanes");
  expect_refusal([](DLTensor& t) { t.device = {kDLCUDA, 1}; }, "is on gpu1, not on cpu");
  expect_refusal([](DLTensor& t) { t.device.device_type = kDLOpenCL; }, "has type 4");
  expect_refusal([](DLTensor& t) { t.ndim = 9; }, "has 9 axes");
  expect_refusal([](DLTensor& t) { t.shape[0] = -1; }, "negative size");
  expect_refusal([](DLTensor& t) { t.strides[0] = INT64_MIN; }, "more than 2^56");
  expect_refusal([](DLTensor& t) { t.byte_offset = 2; }, "no multiple of 4");
  expect_refusal([](DLTensor& t) { t.data = nullptr; }, "is null");
}

TEST_F(DlpackTest, ExportWaitsAndHoldsTheMemory) {
  NDArray x = Ones(cpu_, {512, 256}) * 3;
  DLManagedTensor* tensor = ToDlpack(Transpose(x, 0, 1));
  const DLTensor& seen = tensor->dl_tensor;
  const auto* values = static_cast<const float*>(seen.data);
  EXPECT_EQ(values[512 * 256 - 1], 3);
  EXPECT_THAT(std::span(seen.shape, seen.ndim), ElementsAre(256, 512));
  EXPECT_THAT(std::span(seen.strides, seen.ndim), ElementsAre(1, 256));
  EXPECT_EQ(Values(std::move(x) * 2)[0], 6);
  EXPECT_EQ(values[0], 3);
  tensor->deleter(tensor);
  EXPECT_THAT(Live(), IsEmpty());
}

TEST_F(DlpackTest, EveryTypeGoesThereAndBack) {
  using enum DType;
  for (const auto& [dtype, code] : {std::pair(kFloat32, 2),
                                    {kFloat64, 2},
                                    {kBFloat16, 4},
                                    {kInt32, 0},
                                    {kInt64, 0},
                                    {kUInt8, 1},
                                    {kBool, 6}}) {
    DLManagedTensor* tensor = ToDlpack(Cast(Vector({0, 1}), dtype));
    EXPECT_EQ(tensor->dl_tensor.dtype.code, code);
    const NDArray back = FromDlpack(cpu_, tensor);
    EXPECT_EQ(back.dtype(), dtype);
    EXPECT_THAT(Values(back), ElementsAre(0, 1));
  }
  EXPECT_THAT(Live(), IsEmpty());
}

TEST_F(DlpackTest, ExportRefusesWhatHasNoValuesOrIsReadOnly) {
  const Floats mine(2);
  EXPECT_THROW_WITH(ToDlpack(Borrow(cpu_, std::span(mine), {2})), InvalidArgument, "read-only");
  EXPECT_THROW_WITH(ToDlpack(Ones(Runtime({.dry_run = true}).cpu(), {1})), InvalidArgument,
                    "dry run");
  const NDArray failed = Gather(Vector({1}), 0, Full(cpu_, {1}, 77, DType::kInt64));
  EXPECT_THROW_WITH(ToDlpack(failed), InvalidArgument, "77");
}

}  // namespace
}  // namespace tally::testing
