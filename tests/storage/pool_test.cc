#include "tally/storage/pool.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <random>
#include <thread>
#include <tuple>

#include "tests/engine/fixture.h"
#include "tests/support/runtime_test.h"

namespace tally::internal {
namespace {

using testing::ActualBytes;
using ::testing::AllOf;
using ::testing::HasSubstr;

class CountingSource final : public MemorySource {
 public:
  size_t alignment() const override { return 64; }
  void* Allocate(size_t bytes) override {
    if (held + bytes > capacity) return nullptr;
    held += bytes;
    most_held = std::max(most_held, held);
    return std::malloc(1);
  }
  void Free(void* data, size_t bytes) noexcept override {
    held -= bytes;
    std::free(data);
  }

  size_t capacity = SIZE_MAX;
  size_t held = 0;
  size_t most_held = 0;
};

class PoolTest : public ::testing::Test {
 protected:
  Lease Acquire(size_t bytes, const std::string& name = "array") {
    return pool_.Acquire(bytes, {.name = SharedText(name)});
  }
  void Cycle(size_t bytes) { pool_.Release(Acquire(bytes)); }

  CountingSource source_;
  Scheduler scheduler_{MakeShuffledExecutor(1)};
  Pool pool_{"test", source_, scheduler_};
};

TEST(SizeClass, HasEightStepsToEachPowerOfTwo) {
  EXPECT_EQ(ChunkSizes(PoolRounding::kSizeClasses, 64).For(0), 64);
  EXPECT_EQ(ChunkSizes(PoolRounding::kSizeClasses, 64).For(65), 128);
  EXPECT_EQ(ChunkSizes(PoolRounding::kSizeClasses, 256).For(65), 256);
  EXPECT_EQ(ChunkSizes(PoolRounding::kSizeClasses, 64).For(1024), 1024);
  EXPECT_EQ(ChunkSizes(PoolRounding::kSizeClasses, 64).For(1025), 1152);
  EXPECT_EQ(ChunkSizes(PoolRounding::kSizeClasses, 64).For(802816), 851968);
}

constexpr size_t kMiB = size_t{1} << 20;

TEST(MxnetRounding, NaiveIsPagesAndThenLargePages) {
  const auto size = [](size_t bytes) { return ChunkSizes(PoolRounding::kNaive, 64).For(bytes); };
  EXPECT_EQ(size(0), 4096);
  EXPECT_EQ(size(4096), 4096);
  EXPECT_EQ(size(8193), 12288);
  EXPECT_EQ(size(2 * kMiB), 2 * kMiB);
  EXPECT_EQ(size(2 * kMiB + 1), 4 * kMiB);
  EXPECT_EQ(size(5 * kMiB), 6 * kMiB);
}

TEST(MxnetRounding, RoundIsPowersOfTwoAndThenMultiples) {
  const auto size = [](size_t bytes) { return ChunkSizes(PoolRounding::kRound, 64).For(bytes); };
  EXPECT_EQ(size(1), 4096);
  EXPECT_EQ(size(8193), 16384);
  EXPECT_EQ(size(5 * kMiB), 8 * kMiB);
  EXPECT_EQ(size(16 * kMiB), 16 * kMiB);
  EXPECT_EQ(size(33 * kMiB), 48 * kMiB);
}

TEST(MxnetRounding, OnlyUnpooledReturnsMemoryAtOnce) {
  for (const auto& [rounding, held, cached] : {std::tuple(PoolRounding::kNaive, 12288, 12288),
                                               std::tuple(PoolRounding::kRound, 16384, 16384),
                                               std::tuple(PoolRounding::kUnpooled, 8196, 0)}) {
    Runtime runtime({.pool_rounding = rounding});
    {
      const NDArray array = Ones(runtime.cpu(), {2049});
      EXPECT_EQ(runtime.cpu().memory().reserved_bytes, held);
    }
    EXPECT_EQ(runtime.cpu().memory().reserved_bytes, cached);
  }
}

TEST_F(PoolTest, ReusesTheChunkFreedLast) {
  const Lease first = Acquire(1000);
  const Lease second = Acquire(1000);
  pool_.Release(first);
  pool_.Release(second);
  const Lease again = Acquire(990);
  EXPECT_EQ(again.chunk, second.chunk);
  EXPECT_TRUE(pool_.Live().front().reused);
  EXPECT_EQ(pool_.stats().system_allocations, 2);
  pool_.Release(again);
}

TEST_F(PoolTest, LanesDoNotShareChunks) {
  Cycle(1000);
  {
    const Lane lane(1);
    Cycle(1000);
    Cycle(1000);
  }
  Cycle(1000);
  EXPECT_EQ(pool_.stats().system_allocations, 2);
}

TEST_F(PoolTest, EachOfVeryManyLanesFindsItsOwnChunk) {
  constexpr int kLanes = 1000;
  const auto lease_all = [&] {
    std::vector<const Chunk*> chunks;
    std::vector<Lease> leases;
    for (int number = 0; number < kLanes; ++number) {
      const Lane lane(number);
      chunks.push_back(leases.emplace_back(Acquire(64)).chunk);
    }
    for (const Lease& lease : leases) pool_.Release(lease);
    return chunks;
  };
  for (const int round : {1, 2}) {
    const std::vector<const Chunk*> first = lease_all();
    EXPECT_EQ(lease_all(), first);
    EXPECT_EQ(pool_.stats().system_allocations, round * kLanes);
    pool_.ReleaseCached();
  }
}

TEST_F(PoolTest, TrimsTheCacheToStayWithinTheBudget) {
  pool_.SetBudget(4096);
  Cycle(3072);
  Cycle(2048);
  EXPECT_EQ(source_.held, 2048);
  EXPECT_EQ(pool_.stats().peak_reserved_bytes, 3072);
}

TEST_F(PoolTest, ARefusalNamesTheRequesterAndTheOwners) {
  pool_.SetBudget(4096);
  const Lease held = Acquire(3072, "weight");
  EXPECT_THAT(
      [&] { Acquire(2000, "batch"); },
      ::testing::Throws<OutOfMemory>(AllOf(
          ::testing::Property(&OutOfMemory::requested_bytes, 2000),
          ::testing::Property(&OutOfMemory::what,
                              AllOf(HasSubstr("batch"), HasSubstr("budget 4.00 KiB"),
                                    HasSubstr("dry run"), HasSubstr("weight (data) 3.00 KiB"))))));
  Cycle(1024);
  pool_.Release(held);
}

TEST_F(PoolTest, ABudgetBelowWhatIsCachedLaterStillHolds) {
  const Lease lease = Acquire(4096);
  pool_.SetBudget(1024);
  pool_.Release(lease);
  EXPECT_THROW(Acquire(4096), OutOfMemory);
  EXPECT_EQ(source_.held, 0);
}

TEST_F(PoolTest, EmptiesTheCacheAndRetriesWhenTheSystemRefuses) {
  source_.capacity = 5000;
  Cycle(3072);
  Cycle(2048);
  EXPECT_EQ(source_.held, 2048);
  EXPECT_THROW_WITH(Acquire(8192), OutOfMemory, "the system has no more");
}

TEST_F(PoolTest, WaitsForPendingWorkBeforeFreeing) {
  struct Witness final : Task {
    Witness(const size_t& held, size_t& seen) : held(held), seen(seen) {}
    void Run() override { seen = held; }
    const size_t& held;
    size_t& seen;
  };
  size_t seen = 0;
  const Lease lease = Acquire(1024);
  const Access access{&lease.chunk->variable, Use::kRead};
  scheduler_.Push(std::make_unique<Witness>(source_.held, seen), {&access, 1});
  pool_.Release(lease);
  pool_.ReleaseCached();
  EXPECT_EQ(seen, 1024);
  EXPECT_EQ(source_.held, 0);
}

TEST_F(PoolTest, RandomSizesKeepTheCacheBoundedAndTheLedgerExact) {
  std::mt19937 random(7);
  std::vector<Lease> leases;
  std::vector<Allocation> snapshot;
  size_t peak = 0;
  for (int i = 0; i < 2000; ++i) {
    if (leases.empty() || (leases.size() < 20 && random() % 2 == 0)) {
      leases.push_back(Acquire(random() % (1 << (random() % 24)), std::to_string(i)));
    } else {
      std::swap(leases[random() % leases.size()], leases.back());
      pool_.Release(leases.back());
      leases.pop_back();
    }
    const MemoryStats stats = pool_.stats();
    if (stats.live_bytes > peak) {
      peak = stats.live_bytes;
      snapshot = pool_.Live();
    }
    ASSERT_EQ(stats.peak_bytes, peak);
    ASSERT_EQ(ActualBytes(pool_.Live()), stats.live_bytes);
    ASSERT_EQ(pool_.AtPeak(), snapshot);
    ASSERT_EQ(stats.reserved_bytes, source_.held);
    ASSERT_LE(stats.reserved_bytes, 2 * peak);
  }
  for (const Lease& lease : leases) pool_.Release(lease);
  pool_.ReleaseCached();
  EXPECT_EQ(source_.held, 0);
}

TEST(MemoryPressure, TheHandlerMayDropArraysButIsNotCalledFromItself) {
  std::vector<NDArray> spare;
  int calls = 0;
  Runtime runtime({.memory_budget = 64, .on_memory_pressure = [&](size_t bytes, int attempt) {
                     ++calls;
                     EXPECT_EQ(bytes, 8);
                     EXPECT_EQ(attempt, 0);
                     EXPECT_THROW(Ones(spare.at(0).device(), {2}), OutOfMemory);
                     spare.clear();
                     return true;
                   }});
  spare.push_back(Zeros(runtime.cpu(), {2}));
  EXPECT_EQ(testing::Values(Ones(runtime.cpu(), {2})), (testing::Floats{1, 1}));
  EXPECT_EQ(calls, 1);
}

TEST_F(PoolTest, ThePressureHandlerAlsoHearsOfTheSystemsRefusal) {
  const auto grant = [&](size_t bytes, int /*attempt*/) {
    source_.capacity = bytes;
    return true;
  };
  Pool pool("test", source_, scheduler_, {.on_pressure = grant});
  source_.capacity = 0;
  pool.Release(pool.Acquire(128, {}));
  EXPECT_EQ(source_.held, 128);
}

// Every way to make the pool wait for a kernel, while that kernel waits for a user's task that
// uses the pool too.
class TrimmingTest : public ::testing::TestWithParam<ExecutorCase> {
 protected:
  void ExpectNoDeadlock(PoolRounding rounding, absl::FunctionRef<void(Pool&)> trim,
                        bool kernel_follows_task = true) {
    Scheduler scheduler(GetParam().make(1));
    Pool pool("test", source_, scheduler, {.rounding = rounding});
    const Lease lease = pool.Acquire(4096, {});
    Variable gate;
    const auto task = [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));  // Lets the trimming begin.
      const Lane lane(1);
      kept_ = pool.Acquire(64, {});
    };
    const Access accesses[] = {{&gate, Use::kUpdate}, {&lease.chunk->variable, Use::kRead}};
    scheduler.Push(std::make_unique<BlockingTask>(task),
                   std::span(accesses).first(kernel_follows_task ? 1 : 0));
    scheduler.Push(std::make_unique<FunctionTask>([] {}), accesses);
    pool.Release(lease);
    trim(pool);
    scheduler.WaitAll();
    pool.Release(kept_);
    pool.ReleaseCached();
    EXPECT_EQ(source_.held, 0);
  }

  struct BlockingTask final : Task {
    explicit BlockingTask(std::function<void()> work) : work(std::move(work)) {}
    void Run() override { work(); }
    bool blocks() const override { return true; }
    std::function<void()> work;
  };

  CountingSource source_;
  Lease kept_;
};
INSTANTIATE_TEST_SUITE_P(, TrimmingTest, AllExecutors(), ::testing::PrintToStringParamName());

TEST_P(TrimmingTest, AUsersTaskMayAllocateMeanwhile) {
  using enum PoolRounding;
  ExpectNoDeadlock(kUnpooled, [](Pool&) {});
  ExpectNoDeadlock(kSizeClasses, [](Pool& pool) { pool.ReleaseCached(); });
  const auto lower_budget = [](Pool& pool) {
    pool.SetBudget(4095);
    EXPECT_LE(pool.stats().reserved_bytes, 64);
  };
  // Here the task needs the kernel's memory, so the kernel cannot come after it.
  ExpectNoDeadlock(kSizeClasses, lower_budget, /*kernel_follows_task=*/false);
  ExpectNoDeadlock(kSizeClasses, [](Pool& pool) {
    pool.SetBudget(5000);
    pool.Release(pool.Acquire(2048, {}));
  });
  source_.capacity = 5000;
  ExpectNoDeadlock(kSizeClasses, [](Pool& pool) { pool.Release(pool.Acquire(2048, {})); });
}

TEST_P(TrimmingTest, ThreadsThatTrimAtOnceStayWithinTheBudget) {
  constexpr size_t kThreads = 4;
  constexpr size_t kLargest = 1024;
  Scheduler scheduler(GetParam().make(1));
  Pool pool("test", source_, scheduler);
  pool.SetBudget(kThreads * kLargest);
  const auto churn = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 500; ++i) {
      const Lease lease = pool.Acquire(random() % kLargest, {});
      const Access access{&lease.chunk->variable, Use::kOverwrite};
      auto* const data = static_cast<char*>(lease.chunk->data);
      scheduler.Push(std::make_unique<FunctionTask>([data] { *data = 1; }), {&access, 1});
      pool.Release(lease);
      if (random() % 16 == 0) pool.ReleaseCached();
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (unsigned seed = 0; seed < kThreads; ++seed) threads.emplace_back(churn, seed);
  }
  EXPECT_LE(source_.most_held, kThreads * kLargest);
  EXPECT_EQ(source_.held, pool.stats().reserved_bytes);
}

TEST_F(PoolTest, SizeForIsWhatAcquireTakes) {
  for (const size_t bytes : {0, 1, 64, 1025, 802816}) {
    const Lease lease = Acquire(bytes);
    EXPECT_EQ(pool_.SizeFor(bytes), pool_.stats().live_bytes);
    pool_.Release(lease);
  }
}

TEST_F(PoolTest, RequireRoomCountsOnlyLiveBytesAndChangesNothing) {
  pool_.SetBudget(4096);
  const Lease held = Acquire(3072, "weight");
  Cycle(1024);
  pool_.RequireRoom(1024, {});
  const auto require = [&] { pool_.RequireRoom(1025, {.name = SharedText("batch")}); };
  EXPECT_THROW_WITH(require(), OutOfMemory, "batch");
  EXPECT_THROW_WITH(require(), OutOfMemory, "weight (data) 3.00 KiB");
  EXPECT_THROW(pool_.RequireRoom(SIZE_MAX, {}), OutOfMemory);
  EXPECT_EQ(pool_.stats().allocations, 2);
  EXPECT_EQ(pool_.stats().reserved_bytes, 4096);
  pool_.Release(held);
}

TEST_F(PoolTest, RequireRoomAsksThePressureHandler) {
  std::function<void()> drop;
  const auto drop_at_second_attempt = [&](size_t bytes, int attempt) {
    EXPECT_EQ(bytes, 100);
    if (attempt == 1) drop();
    return attempt <= 1;
  };
  Pool pool("test", source_, scheduler_, {.on_pressure = drop_at_second_attempt});
  pool.SetBudget(128);
  drop = [&pool, lease = pool.Acquire(64, {})] { pool.Release(lease); };
  pool.RequireRoom(100, {});
  EXPECT_EQ(pool.stats().live_bytes, 0);
}

}  // namespace
}  // namespace tally::internal
