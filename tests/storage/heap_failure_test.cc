// The pool when the heap runs out. Sanitizers bring an operator new of their own.

#include "absl/base/config.h"

#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)

#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <new>
#include <thread>
#include <vector>

#include "tally/base/context.h"
#include "tally/profiler/report/formats.h"
#include "tally/storage/pool.h"
#include "tests/support/runtime_test.h"

namespace {

thread_local int64_t requests_granted = INT64_MAX;  // All later ones fail.
thread_local int64_t blocks_held = 0;

}  // namespace

// If GCC inlines these, it takes them for a mismatched pair.
[[gnu::noinline]] void* operator new(size_t bytes) {
  void* const block = requests_granted-- > 0 ? std::malloc(bytes == 0 ? 1 : bytes) : nullptr;
  if (block == nullptr) throw std::bad_alloc();
  ++blocks_held;
  return block;
}
[[gnu::noinline]] void operator delete(void* block) noexcept {
  blocks_held -= block != nullptr ? 1 : 0;
  std::free(block);
}
void operator delete(void* block, size_t /*bytes*/) noexcept { operator delete(block); }

namespace tally::internal {
namespace {

// Counts bytes, and needs no heap.
class HeaplessSource final : public MemorySource {
 public:
  size_t alignment() const override { return 64; }
  void* Allocate(size_t bytes) override {
    held += bytes;
    return this;
  }
  void Free(void* /*data*/, size_t bytes) noexcept override { held -= bytes; }

  size_t held = 0;
};

// Returns whether the heap lasted.
bool LeaseAndReleaseWithin(int64_t requests, PoolRounding rounding) {
  constexpr size_t kSizes = 20;
  HeaplessSource source;
  Scheduler scheduler(MakeParallelExecutor(1));
  History history;
  Pool pool("test", source, scheduler, {.rounding = rounding});
  history.Start();
  pool.ReportTo(&history);
  std::vector<Lease> leases;
  leases.reserve(kSizes);
  const Label label{.role = Role::kState};
  bool lasted = false;
  {
    const Override limit(requests_granted, requests);
    try {
      for (size_t i = 0; i < kSizes; ++i) leases.push_back(pool.Acquire(size_t{64} << i, {}));
    } catch (const std::bad_alloc&) {
      // What was leased so far is released below.
    }
    for (const Lease& lease : leases) {
      history.Add({label, "fill", "test", {}, {}, {}});
      pool.Relabel(lease, label);
      pool.Release(lease);
    }
    lasted = requests_granted >= 0;
  }
  EXPECT_EQ(pool.stats().live_bytes, 0);
  EXPECT_EQ(pool.stats().reserved_bytes, source.held);
  for (const OperatorTime& time : OperatorTimes(history.Snapshot())) EXPECT_GT(time.count, 0);
  for (size_t i = 0; i < kSizes; ++i) pool.Release(pool.Acquire(size_t{64} << i, {}));
  pool.ReleaseCached();
  EXPECT_EQ(source.held, 0);
  EXPECT_TRUE(pool.Chunks().empty());
  return lasted;
}

TEST(HeapFailure, WhereverItComesThePoolLosesNothing) {
  for (const PoolRounding rounding : {PoolRounding::kSizeClasses, PoolRounding::kUnpooled}) {
    int64_t requests = 0;
    while (!LeaseAndReleaseWithin(requests, rounding)) ++requests;
    EXPECT_GT(requests, 0);
  }
}

TEST(HeapFailure, AHistoryDropsAllFromItsFirstLostEventOn) {
  History history;
  history.Start();
  {
    const Override no_heap(requests_granted, 0);
    history.AddMemory("cpu", 0, 64, false);
  }
  history.AddMemory("cpu", 0, -64, false);
  EXPECT_TRUE(history.Snapshot().memory.empty());
  EXPECT_EQ(history.Snapshot().dropped, 2);
}

TEST(HeapFailure, SizesAndLanesThatAreGoneTakeNoHeap) {
  HeaplessSource source;
  Scheduler scheduler(MakeSerialExecutor());
  Pool pool("test", source, scheduler, {.rounding = PoolRounding::kUnpooled});
  const auto held_after = [&](int first, int last) {
    for (int step = first; step < last; ++step) {
      const Lane lane(step);
      pool.Release(pool.Acquire(step, {}));
    }
    return blocks_held;
  };
  const int64_t warm = held_after(0, 10);
  EXPECT_EQ(held_after(10, 1000), warm);
}

// The C library's own requests bypass operator new, so this takes all that malloc has.
void DropAnArrayWithNoHeapAndExit() {
  Runtime runtime({.threads = 1});
  NDArray array = Ones(runtime.cpu(), {1});
  std::jthread([&] {
    const rlimit none{};
    if (setrlimit(RLIMIT_AS, &none) != 0) _exit(1);
    static void* volatile block = nullptr;
    for (const size_t bytes : {size_t{1} << 16, size_t{1}}) {
      do block = std::malloc(bytes);
      while (block != nullptr);
    }
    array = NDArray();
    _exit(0);
  }).join();
}

TEST(HeapFailureDeathTest, AThreadCanDropItsFirstArray) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(DropAnArrayWithNoHeapAndExit(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tally::internal

#endif
