// The rules of stream capture that the backend's graphs rely on. On a card, these tests check the
// simulator's reading of them.

#include <span>

#include "tally/backend/cuda/capture.h"
#include "tally/backend/cuda/copy_batch.h"
#include "tests/gpu/cuda_fixture.h"

namespace tally::testing {
namespace {

class CaptureContract : public CudaTest {
 protected:
  static internal::CopyBatch Writing(float* to, float value) {
    internal::CopyBatch batch;
    batch.Write(to, std::as_bytes(std::span(&value, 1)));
    return batch;
  }
};

TEST_F(CaptureContract, NewArgumentsLeaveEarlierLaunchesAloneAndFollowAnUpdate) {
  float* data = Send({0, 0, 0, 0});
  std::vector<cudaGraphNode_t> nodes;
  const internal::CudaGraph graph =
      internal::CaptureStream(stream(), [&] { nodes = Writing(data, 1).Capture(stream()); });
  const internal::GraphExec exec = Instantiated(graph);
  cudaGraphLaunch(exec.get(), stream());
  Writing(data + 1, 2).Update(exec, nodes);
  cudaGraphLaunch(exec.get(), stream());

  const internal::CudaGraph other =
      internal::CaptureStream(stream(), [&] { Writing(data + 2, 3).Capture(stream()); });
  cudaGraphExecUpdateResultInfo info{};
  EXPECT_EQ(cudaGraphExecUpdate(exec.get(), other.get(), &info), cudaSuccess);
  cudaGraphLaunch(exec.get(), stream());
  Writing(data + 3, 4).Update(exec, nodes);
  cudaGraphLaunch(exec.get(), stream());
  EXPECT_EQ(Fetch(data, 4), (Floats{1, 2, 3, 4}));
}

TEST_F(CaptureContract, ANodeFollowsOnlyTheDependenciesThatWereSet) {
  float* data = Send({1, 0, 0, 0});
  const internal::GraphExec exec = Instantiated(internal::CaptureStream(stream(), [&] {
    EXPECT_THAT(internal::CaptureDependencies(stream()), ::testing::IsEmpty());
    CopyFloat(data + 1, data, stream());
    std::vector<cudaGraphNode_t> first = internal::CaptureDependencies(stream());
    internal::SetCaptureDependencies(stream(), {});
    CopyFloat(data + 2, data, stream());  // It runs, though nothing joins it.
    internal::SetCaptureDependencies(stream(), first);
    EXPECT_EQ(internal::CaptureDependencies(stream()), first);
    CopyFloat(data + 3, data + 1, stream());
  }));
  cudaGraphLaunch(exec.get(), stream());
  EXPECT_EQ(Fetch(data, 4), Floats(4, 1));
  if (sim_ != nullptr) {
    EXPECT_EQ(sim_->LastGraph().longest_path, 2);
  }
}

TEST_F(CaptureContract, AStreamThatForksByAnEventMustJoinAgain) {
  float* data = Send({1, 0, 0, 0});
  const internal::SideStream side;
  const auto fork = [&] {
    CopyFloat(data + 1, data, stream());
    side.Follow(stream());
    CopyFloat(data + 2, data + 1, side.get());
  };
  EXPECT_THROW_WITH(internal::CaptureStream(stream(), fork), Error, "CUDA error 904");
  if (sim_ != nullptr) sim_->TakeComplaints();

  const internal::GraphExec exec = Instantiated(internal::CaptureStream(stream(), [&] {
    fork();
    side.Lead(stream());
    CopyFloat(data + 3, data + 2, stream());
  }));
  cudaGraphLaunch(exec.get(), stream());
  EXPECT_EQ(Fetch(data, 4), Floats(4, 1));
}

TEST_F(CaptureContract, TheSimulatorShowsAMissingEdge) {
  if (sim_ == nullptr) GTEST_SKIP() << "A card may get it right by chance";
  sim_->SetSchedule(0);
  float* data = Send({1, 0, 0});
  const internal::GraphExec exec = Instantiated(internal::CaptureStream(stream(), [&] {
    CopyFloat(data + 1, data, stream());
    internal::SetCaptureDependencies(stream(), {});
    CopyFloat(data + 2, data + 1, stream());
  }));
  cudaGraphLaunch(exec.get(), stream());
  EXPECT_EQ(Fetch(data, 3), (Floats{1, 1, 0}));
}

}  // namespace
}  // namespace tally::testing
