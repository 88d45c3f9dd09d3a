#include "tally/io/batches.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "tests/support/runtime_test.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Rows = std::vector<int64_t>;

static_assert(std::ranges::input_range<io::Batches<2>>);

std::vector<Rows> Pass(const io::Batches<1>& batches) {
  std::vector<Rows> pass;
  for (const auto& [rows] : batches) pass.push_back(rows.ToVector<int64_t>());
  EXPECT_EQ(pass.size(), batches.size());
  return pass;
}

class BatchesTest : public testing::RuntimeTest {
 protected:
  // Holds 0, 1, 2 and so on.
  template <typename T = int64_t>
  NDArray Numbered(const Shape& shape, const Name& name = {}) {
    std::vector<T> values(shape.num_elements());
    std::iota(values.begin(), values.end(), 0);
    return FromVector(cpu_, values, shape, name);
  }
};

TEST_F(BatchesTest, KeepsOrDropsASmallerLastBatch) {
  const auto pass = [&](int64_t rows, int64_t size, bool drop_last) {
    return Pass({{Numbered({rows})}, {.size = size, .shuffle = false, .drop_last = drop_last}});
  };
  EXPECT_THAT(pass(5, 2, false), ElementsAre(Rows{0, 1}, Rows{2, 3}, Rows{4}));
  EXPECT_THAT(pass(5, 2, true), ElementsAre(Rows{0, 1}, Rows{2, 3}));
  EXPECT_THAT(pass(4, 2, false), ElementsAre(Rows{0, 1}, Rows{2, 3}));
  EXPECT_THAT(pass(2, INT64_MAX, false), ElementsAre(Rows{0, 1}));
  EXPECT_THAT(pass(0, 2, false), IsEmpty());
}

TEST_F(BatchesTest, ShufflesAllArraysAlikeAndVisitsEachRowOnce) {
  Rows seen;
  for (const auto& [x, y, z] : io::Batches(
           {Numbered<uint8_t>({50, 2}), Numbered({50}), Numbered<float>({50})}, {.size = 8})) {
    const Rows rows = y.ToVector<int64_t>();
    Rows pairs;
    for (const int64_t row : rows) pairs.insert(pairs.end(), {2 * row, 2 * row + 1});
    EXPECT_EQ(x.dtype(), DType::kUInt8);
    EXPECT_EQ(x.shape(), Shape({y.shape()[0], 2}));
    EXPECT_EQ(x.ToVector<int64_t>(), pairs);
    EXPECT_EQ(z.ToVector<float>(), y.ToVector<float>());
    seen.insert(seen.end(), rows.begin(), rows.end());
  }
  EXPECT_FALSE(std::ranges::is_sorted(seen));
  std::ranges::sort(seen);
  EXPECT_EQ(seen, Numbered({50}).ToVector<int64_t>());
}

TEST_F(BatchesTest, EachPassHasANewOrderThatTheSeedDecides) {
  const io::Batches batches({Numbered({30})}, {.size = 7});
  runtime_.Seed(5);
  const auto first = Pass(batches);
  const auto second = Pass(batches);
  EXPECT_NE(first, second);
  runtime_.Seed(5);
  EXPECT_EQ(Pass(batches), first);
  EXPECT_EQ(Pass(batches), second);
  runtime_.Seed(5 + (uint64_t{1} << 32));
  EXPECT_NE(Pass(batches), first);
}

TEST_F(BatchesTest, EveryOrderIsEquallyLikely) {
  const io::Batches batches({Numbered({3})}, {.size = 3});
  std::map<Rows, int> counts;
  for (int pass = 0; pass < 6000; ++pass) ++counts[Pass(batches).front()];
  EXPECT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 100);
}

TEST_F(BatchesTest, BooksABatchAsDataUnderItsSourceAndTheCallersLine) {
  const NDArray images = Numbered({6, 2}, "images");
  const NDArray labels = Numbered({6}, "labels");
  const std::string source = "batches_test.cc:" + std::to_string(__LINE__ + 1);
  const io::Batches batches(images, labels, {.size = 4});
  const auto pass = batches.begin();
  const auto batch = *pass;

  std::vector<std::string> names;
  for (const Allocation& row : Live()) {
    EXPECT_EQ(row.role, Role::kData);
    if (row.source == source) names.push_back(row.name);
  }
  EXPECT_THAT(names, ElementsAre("batch_order", "images", "labels"));
}

TEST_F(BatchesTest, ReadsNoValues) {
  const NDArray failed = Gather(Numbered({2}), 0, Numbered({4}));  // Two indices are out of range.
  int count = 0;
  for (const auto& [rows] : io::Batches({failed}, {.size = 2})) {
    EXPECT_THROW(rows.ToVector<int64_t>(), InvalidArgument);
    ++count;
  }
  EXPECT_EQ(count, 2);
}

TEST_F(BatchesTest, RefusesBadArguments) {
  const NDArray x = Numbered({4, 2}, "x");
  const auto expect_refusal = [&](const NDArray& y, io::BatchOptions options, const char* cause) {
    EXPECT_THROW_WITH(io::Batches(x, y, options), InvalidArgument, cause);
  };
  Runtime other({.threads = 1});
  expect_refusal(Numbered({3}, "y"), {}, "x [4, 2] and y [3] differ in their number of rows");
  expect_refusal(Numbered({}, "y"), {}, "y is a scalar");
  expect_refusal(Zeros(other.cpu(), {4}), {}, "different devices");
  expect_refusal(NDArray(), {}, "batches");
  expect_refusal(x, {.size = 0}, "the batch size is 0");
  expect_refusal(x, {.size = -1}, "the batch size is -1");
  expect_refusal(x, {.size = 5, .drop_last = true}, "no batch of 5 from 4 rows");
}

}  // namespace
}  // namespace tally
