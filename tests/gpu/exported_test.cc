#include "tests/exported/pt2_files.h"
#include "tests/gpu/fixture.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using GpuExported = GpuTest;

TEST_F(GpuExported, TrainsAsOnTheCpu) {
  const ScratchFolder folder;
  const auto train = [&](const Device& device) {
    nn::ExportedModule net(MlpPt2().Write(folder.path() / "net.pt2"));
    net.Initialize(device);
    nn::Sgd sgd(net.Parameters(), {.learning_rate = 0.1});
    const auto step =
        Capture([&](const NDArray& x, const NDArray& labels) { TrainStep(net, sgd, x, labels); });
    for (int i = 0; i < 3; ++i) step((Counting({2, 3}) - 2).To(device), Arange(device, 2));
    return Weights(net);
  };
  EXPECT_THAT(train(gpu_), ::testing::Pointwise(::testing::FloatNear(1e-5), train(cpu_)));
}

}  // namespace
}  // namespace tally::testing
