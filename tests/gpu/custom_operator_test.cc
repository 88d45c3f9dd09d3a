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

// Counts the calls of its host side.
struct CountsLaunches : CustomOperator {
  CountsLaunches(int* launches, bool fits)
      : CustomOperator("counts_launches", {.runs_on_gpu = true, .fits_cuda_graph = fits}),
        launches(launches) {}

  void Run(const KernelArrays& /*arrays*/) const override { ADD_FAILURE() << "ran on the CPU"; }
  void RunOnGpu(const KernelArrays& arrays, cudaStream_t stream) const override {
    ++*launches;
    const auto y = arrays.output<float>(0);
    internal::CheckCuda(cudaMemsetAsync(y.data(), 0, y.size_bytes(), stream), "a fill");
    EXPECT_THROW_WITH(arrays.ParallelFor(1, [](int64_t) {}), InvalidArgument, "is for Run");
  }

  int* launches;
};

TEST_F(GpuTest, AUsersOperatorMayStayOutOfCudaGraphs) {
  const NDArray x = Ones(gpu_, {4});
  for (const bool fits : {true, false}) {
    int launches = 0;
    const auto call =
        Capture([&] { return ApplyOperator(CountsLaunches(&launches, fits), {x})[0]; });
    for (int i = 0; i < 5; ++i) Values(call());
    EXPECT_EQ(launches, fits ? 2 : 5);
  }
}

}  // namespace
}  // namespace tally::testing
