#include <algorithm>
#include <atomic>
#include <latch>
#include <set>
#include <stdexcept>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using PrefetchTest = RuntimeTest;
using RowNumbers = std::vector<int64_t>;

static_assert(std::ranges::input_range<io::Prefetcher<2>>);

// Each row holds its number. `also` is called for each batch.
io::Prefetcher<1> NumberedRows(const Device& device, int64_t rows, io::PrefetchOptions options,
                               const io::FillBatch& also = nullptr) {
  const auto fill = [also](const io::HostBatch& batch) {
    if (also) also(batch);
    std::ranges::copy(batch.rows(), batch.field<int64_t>(0).begin());
  };
  return {device, rows, {{"numbers", DType::kInt64}}, fill, options};
}

template <typename Data>
std::vector<RowNumbers> PassOver(const Data& data) {
  std::vector<RowNumbers> pass;
  for (const auto& [rows] : data) pass.push_back(rows.template ToVector<int64_t>());
  EXPECT_EQ(pass.size(), data.size());
  return pass;
}

TEST_F(PrefetchTest, TheLastBatchIsShortOrDropped) {
  EXPECT_THAT(PassOver(NumberedRows(cpu_, 5, {.size = 2, .shuffle = false})),
              ElementsAre(RowNumbers{0, 1}, RowNumbers{2, 3}, RowNumbers{4}));
  EXPECT_THAT(
      PassOver(NumberedRows(cpu_, 5, {.size = 2, .shuffle = false, .drop_last = true, .ahead = 0})),
      ElementsAre(RowNumbers{0, 1}, RowNumbers{2, 3}));
  EXPECT_THAT(PassOver(NumberedRows(cpu_, 0, {})), IsEmpty());
}

TEST_F(PrefetchTest, EpochsAreShuffledAsBatchesAreAndHaveKeysOfTheirOwn) {
  std::set<std::pair<int64_t, uint32_t>> seen;
  const auto data = NumberedRows(cpu_, 20, {.size = 6}, [&](const io::HostBatch& batch) {
    seen.emplace(batch.epoch(), RandomWords(batch.random_key(), 0).words[0]);
  });
  const std::vector passes = {PassOver(data), PassOver(data)};
  EXPECT_NE(passes[0], passes[1]);
  ASSERT_EQ(seen.size(), 2);
  EXPECT_EQ(seen.rbegin()->first, 1);
  EXPECT_NE(seen.begin()->second, seen.rbegin()->second);
  runtime_.Seed(0);
  const io::Batches in_memory({Cast(Counting({20}), DType::kInt64)}, {.size = 6});
  for (const auto& pass : passes) EXPECT_EQ(pass, PassOver(in_memory));
}

TEST_F(PrefetchTest, WorksAheadInOrderAndWithinItsBound) {
  RowNumbers filled;
  const auto data =
      NumberedRows(cpu_, INT64_MAX, {.size = 1, .shuffle = false, .ahead = 3},
                   [&](const io::HostBatch& batch) { filled.push_back(batch.rows()[0]); });
  auto batch = data.begin();
  ++batch;
  EXPECT_EQ((*batch)[0].Item<int64_t>(), 1);
  runtime_.WaitAll();
  EXPECT_THAT(filled, ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(Owners(AtPeak()),
              ::testing::AllOf(::testing::SizeIs(4), ::testing::Each("numbers/data")));
}

TEST_F(PrefetchTest, ConcurrentCallsOverlap) {
  std::latch both(2);
  const auto data = NumberedRows(cpu_, 2, {.size = 1, .shuffle = false, .concurrent = true},
                                 [&](const io::HostBatch& /*batch*/) { both.arrive_and_wait(); });
  EXPECT_THAT(PassOver(data), ElementsAre(RowNumbers{0}, RowNumbers{1}));
}

TEST_F(PrefetchTest, AnErrorReachesItsOwnBatchAlone) {
  const auto data =
      NumberedRows(cpu_, 4, {.size = 1, .shuffle = false}, [](const io::HostBatch& batch) {
        if (batch.rows()[0] == 1) throw std::domain_error("torn page");
        if (batch.rows()[0] == 3) batch.field<float>(0);
      });
  auto batch = data.begin();
  EXPECT_EQ((*batch)[0].Item<int64_t>(), 0);
  EXPECT_THROW_WITH(*++batch, std::domain_error, "torn page");
  EXPECT_EQ((*++batch)[0].Item<int64_t>(), 2);
  EXPECT_THROW_WITH(*++batch, InvalidArgument, "field 0, numbers, for float32, but it is int64");
  EXPECT_THROW_WITH(*++batch, InvalidArgument, "has ended");
  EXPECT_NO_THROW(runtime_.WaitAll());
}

TEST_F(PrefetchTest, NothingRunsOrIsHeldAfterALoopIsLeft) {
  std::atomic<int> calls = 0;
  for (int trial = 0; trial < 50; ++trial) {
    const auto count = [&](const io::HostBatch& /*batch*/) { ++calls; };
    for (const auto& [rows] : NumberedRows(cpu_, 100, {.size = 1, .ahead = 8}, count)) {
      if (rows.defined()) break;
    }
    const int at_exit = calls;
    runtime_.WaitAll();
    EXPECT_EQ(calls, at_exit);
    EXPECT_THAT(Live(), IsEmpty());
  }
}

TEST_F(PrefetchTest, TrainsOnMoreThanTheBudgetWithTheBooksOfADryRun) {
  const auto train = [](int threads, bool dry) {
    Runtime runtime({.threads = threads, .memory_budget = 128 << 10, .dry_run = dry});
    nn::Sequential net = SmallMlp(runtime.cpu(), 16, /*dropout=*/0);
    nn::Sgd optimizer(net.Parameters(), {.learning_rate = 0.5});
    const auto fill = [dry](const io::HostBatch& batch) {
      EXPECT_FALSE(dry);
      const std::span<float> x = batch.field<float>(0);
      EXPECT_EQ(std::ranges::count(x, 0.0F), x.size());
      for (size_t i = 0; i < batch.rows().size(); ++i) {
        x[i * 64 + batch.rows()[i] % 3] = 1;
        batch.field<int64_t>(1)[i] = batch.rows()[i] % 3;
      }
    };
    const io::Prefetcher data(runtime.cpu(), 1000,
                              {{"x", DType::kFloat32, {64}}, {"y", DType::kInt64}}, fill);
    NDArray loss;
    for (const auto& [x, y] : data) loss = TrainStep(net, optimizer, x, y);
    EXPECT_LT(dry ? 0 : loss.Item<float>(), 0.2);
    return std::pair(runtime.cpu().memory(), runtime.profiler().AtPeak(runtime.cpu()));
  };
  const auto books = train(1, true);
  EXPECT_EQ(train(1, false), books);
  EXPECT_EQ(train(3, false), books);
}

TEST_F(PrefetchTest, APassGoesOnAfterRunningOutOfMemory) {
  const auto data = NumberedRows(cpu_, 4, {.size = 1, .shuffle = false, .ahead = 1});
  cpu_.SetMemoryBudget(128);
  auto batch = data.begin();
  NDArray kept = (*batch)[0];
  EXPECT_THROW(*++batch, OutOfMemory);
  kept = {};
  EXPECT_EQ((*batch)[0].Item<int64_t>(), 1);
  EXPECT_EQ((*++batch)[0].Item<int64_t>(), 2);
}

TEST_F(PrefetchTest, RefusesBadOptionsAndTracing) {
  EXPECT_THROW_WITH(NumberedRows(cpu_, -1, {}), InvalidArgument, "-1 rows");
  EXPECT_THROW_WITH(NumberedRows(cpu_, 4, {.size = 0}), InvalidArgument, "size is 0");
  EXPECT_THROW_WITH(NumberedRows(cpu_, 4, {.ahead = -1}), InvalidArgument, "ahead is -1");
  EXPECT_THROW_WITH(io::Prefetcher(cpu_, 4, {{"x"}}, nullptr), InvalidArgument, "is empty");
  EXPECT_THROW_WITH(Capture([&] { NumberedRows(cpu_, 4, {}).begin(); })(), InvalidArgument,
                    "call it outside");
}

}  // namespace
}  // namespace tally::testing
