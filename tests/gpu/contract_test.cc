// The rules of NVIDIA's libraries that the backend relies on. On a card, these tests check the
// simulator's reading of them.

#include <functional>
#include <span>
#include <thread>

#include "tally/backend/cuda/library.h"
#include "tally/base/message.h"
#include "tally/compat/cuda/cudnn_dropout.h"
#include "tests/gpu/cuda_fixture.h"

namespace tally::testing {
namespace {

class CudaContract : public CudaTest {
 protected:
  void TearDown() override {
    if (sim_ != nullptr) sim_->TakeComplaints();  // These tests break the rules on purpose.
    CudaTest::TearDown();
  }

  internal::CudaGraph Captured(const std::function<void()>& enqueue) {
    EXPECT_EQ(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), cudaSuccess);
    enqueue();
    cudaGraph_t graph = nullptr;
    capture_status_ = cudaStreamEndCapture(stream(), &graph);
    return internal::CudaGraph(graph);
  }

  cudaError_t capture_status_ = cudaSuccess;
};

TEST_F(CudaContract, RunningOutOfMemoryIsTheLastErrorOnlyOnce) {
  void* data = nullptr;
  EXPECT_EQ(cudaMalloc(&data, size_t{1} << 44), cudaErrorMemoryAllocation);
  EXPECT_EQ(Fetch(Send({7}), 1), Floats{7});
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(CudaContract, AllocationsAreAlignedTo256Bytes) {
  for (const size_t count : {1, 3, 1000}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(NewFloats(count)) % 256, 0);
  }
}

TEST_F(CudaContract, AStreamWaitsForTheRecordThatCameBeforeTheWait) {
  float* data = Send({1, 2, 3});
  const internal::Stream producer = internal::NewStream();
  const internal::Event event = internal::NewEvent();
  CopyFloat(data + 1, data, producer.get());
  internal::RecordEvent(event, producer.get());
  EXPECT_EQ(cudaStreamWaitEvent(stream(), event.get(), 0), cudaSuccess);
  internal::RecordEvent(event, stream_.get());
  CopyFloat(data + 2, data + 1, stream());
  EXPECT_EQ(Fetch(data, 3), (Floats{1, 1, 1}));
}

TEST_F(CudaContract, AnEventThatWasNeverRecordedHasHappened) {
  const internal::Event event = internal::NewEvent();
  EXPECT_EQ(cudaEventQuery(event.get()), cudaSuccess);
  EXPECT_EQ(cudaEventSynchronize(event.get()), cudaSuccess);
}

TEST_F(CudaContract, OnlyRecordedEventsWithTimingTellTheTime) {
  const internal::Event start = internal::NewEvent(cudaEventDefault);
  const internal::Event end = internal::NewEvent(cudaEventDefault);
  const internal::Event untimed = internal::NewEvent();
  float milliseconds = -1;
  const auto measure = [&](const internal::Event& to) {
    return cudaEventElapsedTime(&milliseconds, start.get(), to.get());
  };
  EXPECT_EQ(measure(end), cudaErrorInvalidResourceHandle);
  for (const auto* event : {&start, &end, &untimed}) internal::RecordEvent(*event, stream_.get());
  internal::AwaitEvent(untimed.get());
  EXPECT_EQ(measure(untimed), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(measure(end), cudaSuccess);
  EXPECT_GE(milliseconds, 0);
}

TEST_F(CudaContract, CapturedWorkRunsOnlyWhenLaunchedAndOutlivesItsGraph) {
  float* data = Send({1, 2});
  internal::GraphExec exec = Instantiated(Captured([&] { CopyFloat(data + 1, data, stream()); }));
  EXPECT_EQ(Fetch(data, 2), (Floats{1, 2}));
  EXPECT_EQ(cudaGraphLaunch(exec.get(), stream()), cudaSuccess);
  exec.reset();
  EXPECT_EQ(Fetch(data, 2), (Floats{1, 1}));
}

TEST_F(CudaContract, AllocatingOrWaitingSpoilsACapture) {
  void* data = nullptr;
  Captured([&] { EXPECT_EQ(cudaMalloc(&data, 256), cudaErrorStreamCaptureUnsupported); });
  EXPECT_EQ(capture_status_, cudaErrorStreamCaptureInvalidated);
  Captured([&] { EXPECT_EQ(cudaStreamSynchronize(stream()), cudaErrorStreamCaptureUnsupported); });
  EXPECT_EQ(capture_status_, cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(Fetch(Send({7}), 1), Floats{7});
}

TEST_F(CudaContract, OtherThreadsMayAllocateAndWaitDuringACapture) {
  const internal::Event earlier = internal::NewEvent();
  internal::RecordEvent(earlier, stream_.get());
  internal::PinnedBytes pinned;
  Captured([&] {
    const std::jthread other([&] {
      EXPECT_NO_THROW(pinned = internal::NewPinnedBytes(256));
      EXPECT_EQ(cudaEventSynchronize(earlier.get()), cudaSuccess);
    });
  });
  EXPECT_EQ(capture_status_, cudaSuccess);
}

TEST_F(CudaContract, AnUpdateChangesLaterLaunchesButNotTheTopology) {
  float* data = Send({1, 2, 3});
  const auto copy_to = [&](std::initializer_list<int> places) {
    return Captured([&] {
      for (const int place : places) CopyFloat(data + place, data, stream());
    });
  };
  const internal::GraphExec exec = Instantiated(copy_to({1}));
  cudaGraphLaunch(exec.get(), stream());
  cudaGraphExecUpdateResultInfo info{};
  EXPECT_EQ(cudaGraphExecUpdate(exec.get(), copy_to({2}).get(), &info), cudaSuccess);
  cudaGraphLaunch(exec.get(), stream());
  EXPECT_EQ(Fetch(data, 3), (Floats{1, 1, 1}));
  EXPECT_EQ(cudaGraphExecUpdate(exec.get(), copy_to({1, 2}).get(), &info),
            cudaErrorGraphExecUpdateFailure);
}

TEST_F(CudaContract, CudnnDropsInPlaceAtTheLatestRateAndRepeatsOnlyWhenSeeded) {
  constexpr int kSize = 4000;
  internal::CudnnDropout dropout(stream());
  const auto new_bytes = [&](size_t bytes) {
    return std::as_writable_bytes(std::span(NewFloats(bytes / 4 + 1), bytes / 4 + 1));
  };
  const std::span<std::byte> state = new_bytes(dropout.StateBytes());
  const auto mask = [&] {
    float* data = Send(Floats(kSize, 1));
    dropout.Apply({internal::TensorSpec::RowMajor(DType::kFloat32, {kSize}), data}, 0.75,
                  new_bytes(kSize / 8));
    return Fetch(data, kSize);
  };
  dropout.Seed(state, 7);
  const Floats first = mask();
  EXPECT_THAT(first, ::testing::Each(::testing::AnyOf(0, 4)));
  EXPECT_NEAR(std::ranges::count(first, 0.0F), 3000, 150);
  EXPECT_NE(mask(), first);
  dropout.Seed(state, 7);
  EXPECT_EQ(mask(), first);
}

}  // namespace
}  // namespace tally::testing
