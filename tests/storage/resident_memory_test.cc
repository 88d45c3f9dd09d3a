// What the system sees. Sanitizers add memory of their own to every allocation.

#include "absl/base/config.h"

#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)

#include <malloc.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/profiler/process_memory.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::internal {
namespace {

class ResidentMemoryTest : public ::testing::Test {
 protected:
  static constexpr int64_t kBudgetMiB = 96;

  ResidentMemoryTest() {
    Bytes(64);
    StartMeasuring();
  }

  void StartMeasuring() {
    cpu_.ReleaseCachedMemory();
    malloc_trim(0);
    std::ofstream("/proc/self/clear_refs") << 5;  // Resets the peak.
    before_ = ProcessMemory::Measure().resident;
  }

  double MiBAboveStart(size_t ProcessMemory::* figure) {
    runtime_.WaitAll();
    return (static_cast<double>(ProcessMemory::Measure().*figure) - static_cast<double>(before_)) /
           (1 << 20);
  }
  double GrowthMiB() { return MiBAboveStart(&ProcessMemory::resident); }
  double PeakGrowthMiB() { return MiBAboveStart(&ProcessMemory::peak_resident); }

  NDArray Bytes(int64_t bytes) { return Ones(cpu_, {bytes / 4}); }

  int64_t FreeBytes() const {
    return (kBudgetMiB << 20) - static_cast<int64_t>(cpu_.memory().live_bytes);
  }

  static int64_t Mappings() {
    std::ifstream maps("/proc/self/maps");
    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
  }

  Runtime runtime_{{.threads = 1, .memory_budget = kBudgetMiB << 20}};
  Device cpu_ = runtime_.cpu();
  std::mt19937 random_{1};
  size_t before_ = 0;
};

TEST_F(ResidentMemoryTest, ReleasedChunksGoBackFromBetweenLiveOnes) {
  const int64_t mappings = Mappings();
  std::vector<NDArray> images;
  std::vector<NDArray> means;
  for (int i = 0; i < 3000; ++i) {
    images.push_back(Bytes(4608 + i % 40 * 1024));
    means.push_back(Mean(images.back()));
  }
  const double booked = static_cast<double>(cpu_.memory().reserved_bytes) / (1 << 20);
  EXPECT_NEAR(GrowthMiB(), booked, 8);
  EXPECT_LT(Mappings(), mappings + 64);
  images.clear();
  cpu_.ReleaseCachedMemory();
  EXPECT_LT(GrowthMiB(), 8);
  for (const NDArray& mean : means) ASSERT_FLOAT_EQ(mean.Item<float>(), 1);
}

TEST_F(ResidentMemoryTest, TheBudgetHoldsAsSizesChangeAmongSurvivors) {
  std::vector<NDArray> survivors;
  for (const int64_t most : {8 << 10, 128 << 10, 16 << 10, 64 << 10, 4 << 20}) {
    std::vector<NDArray> arrays;
    while (FreeBytes() > 2 * most) {
      (random_() % 32 == 0 ? survivors : arrays).push_back(Bytes(64 + random_() % most));
    }
    std::ranges::shuffle(arrays, random_);
  }
  EXPECT_LT(PeakGrowthMiB(), kBudgetMiB * 1.02 + 32);
}

TEST_F(ResidentMemoryTest, TinyCachedChunksMakeWayWithTheirPagesAndRecords) {
  std::vector<NDArray> arrays(60000);
  for (NDArray& array : arrays) array = Bytes(1024);
  std::ranges::shuffle(arrays, random_);
  arrays = {};
  const NDArray large = Bytes(64 << 20);
  EXPECT_LT(GrowthMiB(), kBudgetMiB * 1.02 + 16);
}

TEST_F(ResidentMemoryTest, ConvolutionPlansStaySmall) {
  const NDArray weight = Ones(cpu_, {32, 32, 1, 5});
  const auto step = [&](int64_t length) {
    NDArray x = Permute(Ones(cpu_, {4, 1, length, 32}), {0, 3, 1, 2});
    x.AttachGrad();
    const Record record;
    Sum(Convolve(x, weight)).Backward();
  };
  step(100);
  StartMeasuring();
  for (int64_t length = 101; length < 300; ++length) step(length);
  step(20000);
  cpu_.ReleaseCachedMemory();
  malloc_trim(0);  // Evicted plans have been all over the heap that earlier tests left.
  EXPECT_LT(GrowthMiB(), 16);
  EXPECT_LE(ProcessMemory::Measure().convolution_plans, kMostPlanBytes);
}

TEST_F(ResidentMemoryTest, ATraceIsWrittenAsItIsMade) {
  NDArray x = Bytes(64);
  runtime_.profiler().Start();
  for (int i = 0; i < 50000; ++i) x += 1;
  runtime_.profiler().Stop();
  const ScratchFolder folder;
  StartMeasuring();
  runtime_.profiler().WriteTrace(folder.path() / "trace");
  EXPECT_GT(file_size(folder.path() / "trace"), 6 << 20);
  EXPECT_LT(PeakGrowthMiB(), 3);
}

}  // namespace
}  // namespace tally::internal

#endif
