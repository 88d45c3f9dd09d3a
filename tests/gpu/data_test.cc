#include <dlpack/dlpack.h>

#include <algorithm>
#include <span>

#include "tests/gpu/cuda_fixture.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;

TEST_F(CudaTest, BorrowedDeviceMemoryIsReleasedAfterItsKernels) {
  float* mine = Send({1, 2, 3});
  Floats at_release;
  {
    NDArray x = Borrow(gpu_, std::span(mine, 3), {3}, [&] { at_release = Fetch(mine, 3); });
    x *= 2;
  }
  EXPECT_THAT(at_release, ElementsAre(2, 4, 6));
}

TEST_F(CudaTest, DlpackCarriesDeviceMemoryBothWays) {
  const NDArray x = FromSpan(gpu_, Floats{1, 2, 3}, {3}) * 2;
  DLManagedTensor* tensor = ToDlpack(x);
  EXPECT_EQ(tensor->dl_tensor.device.device_type, kDLCUDA);
  EXPECT_THAT(Fetch(static_cast<float*>(tensor->dl_tensor.data), 3), ElementsAre(2, 4, 6));
  EXPECT_THROW_WITH(FromDlpack(cpu_, tensor), InvalidArgument, "is on gpu0, not on cpu");
  tensor->dl_tensor.strides[0] = -1;
  tensor->dl_tensor.byte_offset = 2 * sizeof(float);
  Floats read(3);
  CopyToSpan(FromDlpack(gpu_, tensor), read);
  EXPECT_THAT(read, ElementsAre(6, 4, 2));
  CopyFromSpan(x, read);
  EXPECT_THAT(Values(FromDlpack(gpu_, ToDlpack(x)) + x), ElementsAre(12, 8, 4));
}

TEST_F(GpuTest, PrefetchedBatchesArriveWithTheBooksOfADryRun) {
  const auto books = [](bool dry) {
    Runtime runtime({.dry_run = dry});
    const auto fill = [](const io::HostBatch& batch) {
      std::ranges::copy(batch.rows(), batch.field<int64_t>(0).begin());
    };
    NDArray sum = Full(runtime.gpu(), {}, 0, DType::kInt64);
    for (const auto& [x] :
         io::Prefetcher(runtime.gpu(), 100, {{"x", DType::kInt64}}, fill, {.size = 16})) {
      sum += Sum(x);
    }
    EXPECT_TRUE(dry || sum.Item<int64_t>() == 4950);
    return std::pair(runtime.cpu().memory(), runtime.gpu().memory());
  };
  EXPECT_EQ(books(false), books(true));
}

}  // namespace
}  // namespace tally::testing
