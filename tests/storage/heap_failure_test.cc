// The pool when the heap runs out. Sanitizers bring an operator new of their own.

#include "absl/base/config.h"

#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)

#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <new>
#include <thread>
#include <vector>

#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/base/context.h"
#include "tally/profiler/report/formats.h"
#include "tally/storage/host_memory.h"
#include "tally/storage/pool.h"
#include "tests/storage/failing_heap.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace {

using tally::testing::requests_granted;
using tally::testing::requests_to_lapse;

thread_local int64_t blocks_held = 0;

}  // namespace

// If GCC inlines these, it takes them for a mismatched pair.
[[gnu::noinline]] void* operator new(size_t bytes) {
  const bool granted = requests_granted-- > 0 && requests_to_lapse-- != 0;
  void* const block = granted ? std::malloc(bytes == 0 ? 1 : bytes) : nullptr;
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
    } catch (const OutOfMemory&) {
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
  for (const OperatorTime& time : history.Read(OperatorTimes)) EXPECT_GT(time.count, 0);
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

TEST(HeapFailure, ThePoolTriesAgainWhicheverRecordOfAChunkIsRefused) {
  for (int64_t request = 0; request < 8; ++request) {
    HeaplessSource source;
    Scheduler scheduler(MakeSerialExecutor());
    Pool pool("test", source, scheduler);
    {
      const Override once(requests_to_lapse, request);
      pool.Release(pool.Acquire(64, {}));
    }
    EXPECT_EQ(source.held, 64) << "request " << request;
  }
}

TEST(HeapFailure, AHistoryDropsAllFromItsFirstLostEventOn) {
  History history;
  history.Start();
  {
    const Override no_heap(requests_granted, 0);
    history.AddReserved("cpu", 64);
  }
  history.AddReserved("cpu", -64);
  history.Read([](const Recording& recording) {
    EXPECT_TRUE(recording.memory.empty());
    EXPECT_EQ(recording.dropped, 2);
  });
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

// Fails each request of `work` in turn, and checks the outcome of a retry. Returns how many threw.
int FailEachRequest(const std::function<void()>& work, const std::function<void()>& check) {
  int refusals = 0;
  for (int64_t request = 0;; ++request) {
    bool lasted = false;
    try {
      const Override lapse(requests_to_lapse, request);
      work();
      lasted = requests_to_lapse >= 0;
    } catch (const OutOfMemory&) {
      ++refusals;
      work();
    }
    check();
    if (lasted) return refusals;
  }
}

TEST(HeapFailure, HostMemoryFreesWithoutHeap) {
  HostMemory memory;
  std::vector<char*> chunks(9);
  for (char*& chunk : chunks) *(chunk = static_cast<char*>(memory.Allocate(5120))) = 'x';
  {
    const Override no_heap(requests_granted, 0);
    for (size_t i = 1; i < chunks.size(); i += 2) memory.Free(chunks[i], 5120);
    memory.Purge();
    EXPECT_EQ(memory.Allocate(64), nullptr);
  }
  for (size_t i = 0; i < chunks.size(); i += 2) {
    EXPECT_EQ(*chunks[i], 'x');
    memory.Free(chunks[i], 5120);
  }
}

TEST(HeapFailure, AReportIsWholeOrRefused) {
  Runtime runtime({.threads = 1});
  Profiler& profiler = runtime.profiler();
  profiler.Start();
  const ProfilerScope scope("a scope with a long name");
  const NDArray x = Tanh(Ones(runtime.cpu(), {2}));
  profiler.Stop();
  const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "report";
  for (const std::function<void()>& write :
       {std::function<void()>([&] { profiler.WriteTrace(file); }),
        std::function<void()>([&] { profiler.WritePprof(runtime.cpu(), file); }),
        std::function<void()>([&] { profiler.WriteGluonCsv(runtime.cpu(), file); })}) {
    write();
    const std::string whole = ContentsOf(file);
    EXPECT_GT(FailEachRequest(write, [&] { EXPECT_EQ(ContentsOf(file), whole); }), 0);
  }
}

// A pass with 16 channels that oneDNN takes, on ones. Each length needs a new plan.
class PointwiseConvolution {
 public:
  void Run(int64_t length) {
    const TensorSpec image = WithChannelsLast(DType::kFloat32, {1, 16, 1, length});
    const TensorSpec weight = TensorSpec::RowMajor(DType::kFloat32, {16, 16, 1, 1});
    result_[0] = 0;
    ConvolveOnCpu({Convolution::Pass::kInputGradient,
                   {image, result_.data()},
                   {weight, ones_.data()},
                   {image, ones_.data()},
                   nullptr,
                   {1, 1, 1, 1, 0, 1},
                   {length, length, 1, 1, 0, 1},
                   1},
                  workspace_, Parallel(*executor_));
  }

  bool IsRight() const { return result_[0] == 16; }

  static constexpr int64_t kMostLength = 128;

 private:
  std::unique_ptr<Executor> executor_ = MakeSerialExecutor();
  testing::Floats ones_ = testing::Floats(16 * kMostLength, 1);
  testing::Floats result_ = ones_;
  std::vector<std::byte> workspace_ = std::vector<std::byte>(size_t{1} << 20);
};

TEST(HeapFailure, AConvolutionIsRightOrRefused) {
  PointwiseConvolution convolution;
  convolution.Run(1);
  if (ProcessMemory::Measure().convolution_plans == 0) GTEST_SKIP() << "only oneDNN needs the heap";
  int64_t length = 2;
  const auto check = [&] {
    EXPECT_TRUE(convolution.IsRight());
    length = 2 + length % 100;
  };
  EXPECT_GT(FailEachRequest([&] { convolution.Run(length); }, check), 0);
}

void ConvolveNearTheLimitOnAddressesAndExit() {
  PointwiseConvolution convolution;
  convolution.Run(1);
  rlimit unlimited{};
  getrlimit(RLIMIT_AS, &unlimited);
  int64_t length = 2;
  for (rlim_t spare = 0; spare < rlim_t{64} << 20; spare += spare / 4 + (64 << 10), ++length) {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit near{pages * getpagesize() + spare, unlimited.rlim_max};
    if (setrlimit(RLIMIT_AS, &near) != 0) _exit(1);
    try {
      convolution.Run(length);
    } catch (const OutOfMemory&) {
      if (spare > rlim_t{16} << 20) _exit(2);
      setrlimit(RLIMIT_AS, &unlimited);
      convolution.Run(length);
    }
    setrlimit(RLIMIT_AS, &unlimited);
    if (!convolution.IsRight()) _exit(3);
  }
  _exit(0);
}

TEST(HeapFailureDeathTest, AConvolutionSurvivesALimitOnAddresses) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(ConvolveNearTheLimitOnAddressesAndExit(), ::testing::ExitedWithCode(0), "");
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
