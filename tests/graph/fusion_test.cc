#include "tests/support/fusion_cases.h"

namespace tally::testing {
namespace {

using FusionTest = RuntimeTest;

TEST_F(FusionTest, ProducersTakeTheChainsThatTheyCanWithoutChangingABit) {
  for (const int64_t size : {3, 33, 301}) ExpectFusionKeepsBits(runtime_, cpu_, size);
}

TEST_F(FusionTest, AProductThatOnlyItsChainReadsTakesNoMemoryUnlessItIsNamed) {
  constexpr size_t kBytes = sizeof(float) * 64 * 64;
  const NDArray x = RandomNormal(cpu_, {64, 64});
  for (const std::string name : {"", "product"}) {
    const MemoryScope scope(cpu_);
    Capture([&](const NDArray& a) { return Relu(MatMul(a, a, name)); })(x);
    EXPECT_EQ(scope.peak_bytes(), name.empty() ? kBytes : 2 * kBytes);
  }
}

TEST_F(FusionTest, ATrainingStepFusesAcrossBlocksAndIsTimedUnderTheProducers) {
  nn::Sequential net = SmallMlp(cpu_);
  nn::Sgd sgd(net.Parameters(), {.learning_rate = 0.1});
  const NDArray x = RandomNormal(cpu_, {8, 5});
  const NDArray labels = RandomInt(cpu_, {8}, 0, 3);
  runtime_.profiler().Start();
  Capture([&] { return TrainStep(net, sgd, x, labels); })();
  std::vector<std::string> nodes;
  for (const OperatorTime& time : runtime_.profiler().OperatorTimes()) {
    nodes.push_back(time.scope + " " + time.op);
  }
  EXPECT_THAT(nodes, ::testing::IsSupersetOf(
                         {"mlp:dense0 dense+tanh", "mlp:dense1 matmul+multiply+tanh_gradient"}));
}

}  // namespace
}  // namespace tally::testing
