#include "tests/gpu/fixture.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

// A run whose batches and masks are random, with a tracked array that changes at each step.
struct ResumableRun {
  ResumableRun(uint64_t seed, bool on_gpu)
      : runtime({.threads = 2, .seed = seed}), device(on_gpu ? runtime.gpu() : runtime.cpu()) {
    checkpoint.Track("net", net).Track("adam", adam).Track("total", total);
  }

  Floats Train(int steps) {
    for (int i = 0; i < steps; ++i) total += step();
    return State();
  }

  Floats State() const {
    Floats state = Weights(net);
    state.push_back(total.Item<float>());
    return state;
  }

  Runtime runtime;
  Device device;
  nn::Sequential net = SmallMlp(device, 4);
  nn::Adam adam{net.Parameters()};
  NDArray total = Zeros(device, {});
  Captured<> step = Capture([this] {
    return TrainStep(net, adam, RandomNormal(device, {8, 2}), RandomInt(device, {8}, 0, 3));
  });
  nn::Checkpoint checkpoint{runtime};
};

class GpuCheckpoint : public GpuTest {
 protected:
  ScratchFolder folder_;
  const std::filesystem::path file_ = folder_.path() / "run.safetensors";
};

TEST_F(GpuCheckpoint, AResumedRunHasTheSameBits) {
  ResumableRun first(1, /*on_gpu=*/true);
  first.Train(2);
  first.checkpoint.Save(file_);
  const Floats expected = first.Train(2);

  ResumableRun resumed(2, /*on_gpu=*/true);
  resumed.checkpoint.Load(file_);
  EXPECT_EQ(resumed.Train(2), expected);

  first.step();  // Still pending when its parameters are overwritten.
  first.checkpoint.Load(file_);
  EXPECT_EQ(first.Train(2), expected);
}

TEST_F(GpuCheckpoint, MovesBetweenDevices) {
  for (const bool from_gpu : {true, false}) {
    ResumableRun source(1, from_gpu);
    const Floats saved = source.Train(2);
    source.checkpoint.Save(file_);
    ResumableRun target(2, !from_gpu);
    target.checkpoint.Load(file_);
    EXPECT_EQ(target.State(), saved);
    EXPECT_THAT(target.Train(2), ::testing::Pointwise(::testing::FloatNear(1e-4), source.Train(2)));
  }
}

TEST_F(GpuCheckpoint, AViewGoesThroughInPieces) {
  const NDArray values = Counting({520, 530});
  NDArray view = Transpose(values.To(gpu_));
  nn::Checkpoint checkpoint(runtime_);
  checkpoint.Track("view", view).Save(file_);
  EXPECT_TRUE(Values(io::Load(gpu_, file_).at("view/array")) == Values(Transpose(values)));

  const NDArray loaded = Zeros(gpu_, values.shape());
  view = Transpose(loaded);
  checkpoint.Load(file_);
  EXPECT_TRUE(Values(loaded) == Values(values));
}

}  // namespace
}  // namespace tally::testing
