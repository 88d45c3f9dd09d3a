#include "tests/gpu/cuda_fixture.h"

namespace tally::testing {
namespace {

// Exchanges the halves of a vector.
struct SwapHalves : CustomOperator {
  SwapHalves() : CustomOperator("swap_halves", {.runs_on_gpu = true}) {}

  void Run(const KernelArrays& /*arrays*/) const override { ADD_FAILURE() << "ran on the CPU"; }
  void RunOnGpu(const KernelArrays& arrays, cudaStream_t stream) const override {
    const auto x = arrays.input<float>(0);
    const size_t half = x.size() / 2;
    for (const size_t from : {size_t{0}, half}) {
      internal::CheckCuda(cudaMemcpyAsync(&arrays.output<float>(0)[half - from], &x[from],
                                          half * sizeof(float), cudaMemcpyDeviceToDevice, stream),
                          "a copy");
    }
  }
};

TEST_F(GpuTest, AUsersOperatorRunsOnTheStreamEagerAndCaptured) {
  const auto swap = [](const NDArray& x) { return ApplyOperator(SwapHalves(), {x * 2})[0] + 1; };
  const NDArray x = Counting({4}).To(gpu_);
  EXPECT_THAT(Values(swap(x)), ::testing::ElementsAre(5, 7, 1, 3));
  EXPECT_THAT(Values(Capture(swap)(x)), ::testing::ElementsAre(5, 7, 1, 3));
}

}  // namespace
}  // namespace tally::testing
