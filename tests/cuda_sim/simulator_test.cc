// Shows that the simulator catches the bugs that it is there for.

#include <sys/mman.h>

#include <set>

#include "tally/backend/cuda/library.h"
#include "tests/cuda_sim/probes.h"
#include "tests/gpu/cuda_fixture.h"

namespace tally::testing {
namespace {

using sim::Probe;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;

class Simulator : public CudaTest {
 protected:
  Floats Results(Probe probe, unsigned blocks, unsigned threads) {
    float* output = NewFloats(blocks * threads);
    EXPECT_EQ(LaunchProbe(probe, blocks, threads, output, stream()), cudaSuccess);
    return Fetch(output, blocks * threads);
  }

  // Runs one block, and revives the device.
  void ExpectFault(Probe probe, unsigned threads, float* output, cudaError_t status,
                   const std::string& complaint) {
    LaunchProbe(probe, 1, threads, output, stream());
    EXPECT_EQ(cudaStreamSynchronize(stream()), status);
    EXPECT_THAT(sim_->TakeComplaints(), ElementsAre(HasSubstr(complaint)));
    sim_->Reset();
  }

  static bool HasProtectionKeys() { return pkey_free(pkey_alloc(0, PKEY_DISABLE_ACCESS)) == 0; }
};

TEST_F(Simulator, CatchesTheBackendWithoutItsStreamWaits) {
  const auto doubled = [&](const Floats& values) {
    const NDArray x = FromVector(gpu_, values, {3});
    return Values(x + x);
  };
  sim_->SetSchedule(0);
  ASSERT_EQ(doubled({1, 2, 3}), (Floats{2, 4, 6}));
  sim_->DropCalls("cudaStreamWaitEvent");
  EXPECT_NE(doubled({4, 5, 6}), (Floats{8, 10, 12}));
}

TEST_F(Simulator, CatchesTheSumKernelWithoutItsBarriers) {
  const NDArray ones = FromVector(gpu_, Floats(4000, 1), {4000});
  ASSERT_EQ(Values(Sum(ones)), Floats{4000});
  sim_->SetSchedule(0);
  sim_->DropCalls("__syncthreads");
  EXPECT_NE(Values(Sum(ones)), Floats{4000});
}

TEST_F(Simulator, CatchesAnOverrunOfOneElement) {
  ExpectFault(Probe::kIndex, 65, NewFloats(64), cudaErrorIllegalAddress, "thread 64");
  ExpectFault(Probe::kIndex, 11, NewFloats(10), cudaErrorIllegalAddress, "beyond an allocation");
}

TEST_F(Simulator, CatchesDivergence) {
  float* output = NewFloats(64);
  ExpectFault(Probe::kReturnBeforeBarrier, 64, output, cudaErrorLaunchFailure, "at the barrier");
  ExpectFault(Probe::kTwoBarriers, 64, output, cudaErrorLaunchFailure, "at the barrier");
  ExpectFault(Probe::kReturnBeforeShuffle, 64, output, cudaErrorLaunchFailure, "at the shuffle");
}

TEST_F(Simulator, CatchesAMisalignedVector) {
  ExpectFault(Probe::kMisalignedVectorLoad, 1, NewFloats(8), cudaErrorMisalignedAddress,
              "misaligned");
}

TEST_F(Simulator, CatchesMemoryFreedUnderAKernel) {
  sim_->SetSchedule(0);
  internal::DeviceBytes memory = internal::NewDeviceBytes(256);
  LaunchProbe(Probe::kIndex, 1, 64, static_cast<float*>(memory.get()), stream());
  memory.reset();
  EXPECT_EQ(cudaStreamSynchronize(stream()), cudaErrorIllegalAddress);
  EXPECT_THAT(sim_->TakeComplaints(), ElementsAre(HasSubstr("illegal address")));
}

TEST_F(Simulator, KeepsADevicesMemoryFromTheHostAndFromTheOtherDevice) {
  if (!HasProtectionKeys()) GTEST_SKIP() << "This processor has no protection keys";
  internal::UseDevice(1);
  float* foreign = NewFloats(64);
  internal::UseDevice(0);
  ExpectFault(Probe::kIndex, 64, foreign, cudaErrorIllegalAddress, "illegal address");
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(*static_cast<volatile float*>(foreign) = 1, "");
}

TEST_F(Simulator, StartsMemoryAsNaN) {
  EXPECT_THAT(Fetch(NewFloats(100), 100), Each(IsNan()));
  EXPECT_THAT(Results(Probe::kUnwrittenShared, 2, 1024), Each(IsNan()));
}

TEST_F(Simulator, RunsBarriersAndShuffles) {
  const Floats reversed = Results(Probe::kReverse, 3, 70);
  for (size_t i = 0; i < reversed.size(); ++i) EXPECT_EQ(reversed[i], 69 - i % 70);
  const Floats shuffled = Results(Probe::kShuffles, 1, 64);
  for (size_t i = 0; i < shuffled.size(); ++i) EXPECT_EQ(shuffled[i], 100 * (i ^ 1) + (i ^ 16));
}

TEST_F(Simulator, RefusesBadLaunches) {
  float* output = NewFloats(2048);
  const auto launch = [&](dim3 grid, dim3 block) {
    return LaunchProbe(Probe::kIndex, grid, block, output, stream());
  };
  EXPECT_EQ(launch(0, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch({1, 65536}, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(1, {64, 32}), cudaErrorInvalidConfiguration);
  internal::UseDevice(1);
  EXPECT_EQ(launch(1, 32), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(sim_->TakeComplaints().size(), 4);
}

TEST_F(Simulator, RefusesPageableMemory) {
  float pageable = 0;
  EXPECT_EQ(cudaMemcpyAsync(NewFloats(1), &pageable, 4, cudaMemcpyHostToDevice, stream()),
            cudaErrorInvalidValue);
  EXPECT_THAT(sim_->TakeComplaints(), ElementsAre(HasSubstr("pinned")));
}

TEST_F(Simulator, RefusesAFunctionThatItDoesNotModel) {
  const internal::Library cudnn("libcudnn.so.9");
  EXPECT_THROW(cudnn.Find<void()>("cudnnSoftmaxForward"), Error);
  EXPECT_THAT(sim_->TakeComplaints(), Contains(HasSubstr("cudnnSoftmaxForward is not modelled")));
}

TEST_F(Simulator, OrdersRacingStreamsByItsSchedule) {
  float* data = NewFloats(1);
  const internal::Stream rival = internal::NewStream();
  const auto winner = [&](uint64_t seed) {
    sim_->SetSchedule(seed);
    cudaMemsetAsync(data, 0x3F, sizeof(float), rival.get());
    cudaMemsetAsync(data, 0, sizeof(float), stream());
    const float value = Fetch(data, 1)[0];
    cudaStreamSynchronize(rival.get());
    return value;
  };
  EXPECT_EQ(winner(0), 0);
  std::set<float> winners;
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    winners.insert(winner(seed));
    EXPECT_EQ(winner(seed), winner(seed));
  }
  EXPECT_EQ(winners.size(), 2);
}

TEST_F(Simulator, InjectsFailures) {
  float* data = NewFloats(1);
  const auto fill = [&] { return cudaMemsetAsync(data, 0, sizeof(float), stream()); };
  sim_->FailCall("cudaMemsetAsync", 2, cudaErrorUnknown);
  EXPECT_THAT((std::array{fill(), fill(), fill()}),
              ElementsAre(cudaSuccess, cudaErrorUnknown, cudaSuccess));
  sim_->RaiseFatal(0, cudaErrorAssert);
  EXPECT_THAT((std::array{fill(), cudaGetLastError(), fill()}), Each(cudaErrorAssert));
  sim_->Reset();
  EXPECT_EQ(fill(), cudaSuccess);
}

// Launches one block of so many threads and, as with <<<>>>, never sees the status.
struct LaunchesBlindly : CustomOperator {
  explicit LaunchesBlindly(unsigned threads)
      : CustomOperator("blind", {.runs_on_gpu = true}), threads(threads) {}

  void Run(const KernelArrays& /*arrays*/) const override { ADD_FAILURE() << "ran on the CPU"; }
  void RunOnGpu(const KernelArrays& arrays, cudaStream_t stream) const override {
    if (threads == 0) throw InvalidArgument("no threads");
    sim::LaunchProbe(sim::Probe::kIndex, 1, threads, arrays.output<float>(0).data(), stream);
  }

  unsigned threads;
};

TEST_F(Simulator, ARefusedLaunchInAUsersOperatorFailsItsOutput) {
  const NDArray x = Zeros(gpu_, {2});
  const auto launch = [](unsigned threads) {
    return
        [=](const NDArray& a) { return ApplyOperator(LaunchesBlindly(threads), {a}, "mine")[0]; };
  };
  const char* const message = "mine (blind): a CUDA call in RunOnGpu failed with CUDA error 9";
  EXPECT_THROW_WITH(Values(launch(2048)(x)), Error, message);
  const auto captured = Capture(launch(2048));
  for (int call = 0; call < 3; ++call) EXPECT_THROW_WITH(Values(captured(x)), Error, message);
  EXPECT_THAT(sim_->TakeComplaints(), Each(HasSubstr("a block of 2048")));
  EXPECT_THROW_WITH(Values(launch(0)(x)), InvalidArgument, "mine (blind): no threads");
  EXPECT_THAT(Values(launch(2)(x)), ElementsAre(0, 1));
}

TEST_F(Simulator, ListensToNvtx) {
  Values(Sum(FromVector(gpu_, Floats{1, 2}, {2})));
  EXPECT_THAT(sim_->NvtxRanges(), Contains(HasSubstr("sum")));
}

}  // namespace
}  // namespace tally::testing
