// Training schemes that need more of the API than one net and one optimizer.

#include <cmath>
#include <random>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

nn::Sequential Perceptron(const Device& device, const std::string& name, int64_t outputs) {
  nn::Sequential net(name);
  net.Add(nn::Dense(32, {.activation = nn::Act::kLeakyRelu}));
  net.Add(nn::Dense(outputs));
  net.Initialize(device);
  return net;
}

using TextbookTest = RuntimeTest;

TEST_F(TextbookTest, AGanWithTwoOptimizersLearnsADistribution) {
  constexpr int64_t kBatch = 64;
  nn::Sequential generator = Perceptron(cpu_, "generator", 1);
  nn::Sequential critic = Perceptron(cpu_, "critic", 1);
  nn::Adam generator_optimizer(generator.Parameters(), {.beta1 = 0.5});
  nn::Adam critic_optimizer(critic.Parameters(), {.learning_rate = 1e-2, .beta1 = 0.5});
  const NDArray real = Ones(cpu_, {kBatch, 1});
  const NDArray fake = Zeros(cpu_, {kBatch, 1});

  const auto step = Capture([&] {
    const Record record;
    const NDArray forged = generator(RandomNormal(cpu_, {kBatch, 4}));
    (BinaryCrossEntropy(critic(RandomNormal(cpu_, {kBatch, 1}, 2, 0.5)), real) +
     BinaryCrossEntropy(critic(forged.Detach()), fake))
        .Backward();
    critic_optimizer.Step();
    BinaryCrossEntropy(critic(forged), real).Backward();
    generator_optimizer.Step();
  });
  constexpr int kSteps = 2000;
  const nn::Schedule schedule = nn::LinearDecay(2e-3, kSteps);
  for (int i = 0; i < kSteps; ++i) {
    generator_optimizer.set_learning_rate(schedule(i));
    step();
  }

  const NDArray samples = generator(RandomNormal(cpu_, {4000, 4}));
  const auto mean = Mean(samples).Item<double>();
  EXPECT_NEAR(mean, 2, 0.15);
  EXPECT_NEAR(Sqrt(Mean(Pow(samples - mean, 2))).Item<double>(), 0.5, 0.15);
  EXPECT_EQ(step.stats().misses, 1);
}

// A corridor of five cells. Leaving it on the right pays 1, and ends the episode.
TEST_F(TextbookTest, ADqnWithATargetNetAndAReplayBufferFindsTheBestValues) {
  constexpr int64_t kCells = 5;
  constexpr int64_t kCapacity = 128;
  constexpr double kDiscount = 0.8;
  nn::Sequential online = Perceptron(cpu_, "online", 2);
  nn::Sequential target = Perceptron(cpu_, "target", 2);
  target.Freeze();
  nn::Adam optimizer(online.Parameters(), {.learning_rate = 5e-3});
  const NDArray cells = OneHot(FromVector<int64_t>(cpu_, {0, 1, 2, 3, 4}, {kCells}), kCells);
  online(cells);

  // A row is a cell, an action and the next cell.
  NDArray buffer = Full(cpu_, {kCapacity, 3}, 0, DType::kInt64, "replay_buffer");
  const auto learn = Capture([&](const NDArray& rows) {
    const NDArray batch = Gather(buffer, 0, rows);
    const auto column = [&](int i) { return Reshape(Slice(batch, 1, i, i + 1), {-1}); };
    const NDArray later = Max(target(OneHot(Minimum(column(2), kCells - 1), kCells)), 1);
    const NDArray wanted = Where(Equal(column(2), kCells), Ones(cpu_, {}), later * kDiscount);
    const Record record;
    HuberLoss(Sum(online(OneHot(column(0), kCells)) * OneHot(column(1), 2), 1), wanted).Backward();
    nn::ClipGradNorm(online.Parameters(), 1);
    optimizer.Step();
  });

  std::mt19937 random(1);
  int64_t cell = 0;
  for (int64_t step = 0; step < 800; ++step) {
    const int64_t action = random() % 2;
    const int64_t next = std::max<int64_t>(cell + 2 * action - 1, 0);
    SetRows(buffer, FromVector<int64_t>(cpu_, {step % kCapacity}, {1}),
            FromVector<int64_t>(cpu_, {cell, action, next}, {1, 3}));
    cell = next == kCells ? random() % kCells : next;
    if (step % 20 == 0) target.CopyFrom(online);
    learn(RandomInt(cpu_, {32}, 0, std::min(step + 1, kCapacity)));
  }

  EXPECT_EQ(ArgMax(online(cells), 1).ToVector<int64_t>(), std::vector<int64_t>(kCells, 1));
  const Floats values = Values(Max(online(cells), 1));
  for (int i = 0; i < kCells; ++i)
    EXPECT_NEAR(values[i], std::pow(kDiscount, kCells - 1 - i), 0.03);
  EXPECT_THAT(Owners(Live()), ::testing::Not(::testing::Contains("target:dense0:weight/gradient")));
}

}  // namespace
}  // namespace tally::testing
