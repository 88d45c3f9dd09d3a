// Captured steps whose calls are cut for threads, and run out of order between barriers.

#include <atomic>
#include <memory>

#include "tests/support/fitted_nets.h"
#include "tests/support/free_barriers.h"

namespace tally::testing {
namespace {

class WavesRandomTest : public ::testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Seeds, WavesRandomTest, ::testing::Range(0, 20));

TEST_P(WavesRandomTest, GiveTheBitsOfOneCallAfterAnother) {
  const int seed = GetParam();
  FittedRunOptions options{.keep_gradients = seed % 5 < 3,
                           .bad_label = seed % 3 == 0,
                           .autocast = seed >= 12 ? DType::kBFloat16 : DType::kFloat32,
                           .executor = internal::MakeSerialExecutor};
  const FittedRun plain = RunRandomNet(seed, options).value();
  for (const int threads : {2, 3, 19}) {
    SCOPED_TRACE(threads);
    std::atomic<int> loops = 0;
    options.executor = [&] {
      return std::make_unique<FreeBarriers>(
          threads == 3 ? internal::MakeThreadExecutor(3) : internal::MakeShuffledExecutor(seed),
          threads, loops);
    };
    const FittedRun run = RunRandomNet(seed, options).value();
    EXPECT_EQ(run.values, plain.values) << run.text;
    EXPECT_EQ(run.memory.peak_bytes, plain.memory.peak_bytes);
    EXPECT_GT(loops, 0);
  }
}

class WavesTest : public ::testing::Test {
 protected:
  static constexpr int kThreads = 32;

  int LoopsOf(const std::function<void()>& run) {
    runtime_.WaitAll();
    loops_ = 0;
    run();
    runtime_.WaitAll();
    return loops_;
  }

  std::atomic<int> loops_ = 0;
  Runtime runtime_{{},
                   {.executor = std::make_unique<FreeBarriers>(internal::MakeShuffledExecutor(1),
                                                               kThreads, loops_)}};
  Device cpu_ = runtime_.cpu();
};

TEST_F(WavesTest, RowsPassThroughManyLayersWithOneBarrier) {
  nn::Sequential net;
  for (int layer = 0; layer < 4; ++layer) {
    net.Add(nn::Dense(16, {.activation = nn::Act::kTanh}));
    net.Add(nn::LayerNorm());
  }
  net.Initialize(cpu_);
  const NDArray x = RandomNormal(cpu_, {2 * kThreads, 16});
  const Floats eager = Values(net(x));
  net.Hybridize();
  const Record record;
  EXPECT_EQ(Values(net(x)), eager);
  EXPECT_EQ(LoopsOf([&] { net(x); }), 1);
}

TEST_F(WavesTest, PartsOfAnUpdateRoundMomentsAsTheWholeDoes) {
  const auto train = [&](bool captured) {
    runtime_.Seed(1);
    nn::Sequential net = SmallMlp(cpu_, 10 * kThreads + 3);
    nn::Adam adam(net.Parameters(), {.state_type = DType::kBFloat16});
    const NDArray x = RandomNormal(cpu_, {4, 7});
    const NDArray labels = RandomInt(cpu_, {4}, 0, 3);
    std::function<void()> step = [&] { TrainStep(net, adam, x, labels); };
    if (captured) step = Capture(step);
    for (int turn = 0; turn < 3; ++turn) step();
    return Weights(net);
  };
  EXPECT_EQ(train(true), train(false));
}

TEST_F(WavesTest, FewerRowsThanThreadsStillShareABarrier) {
  const auto layers = Capture([](NDArray x) {
    for (int layer = 0; layer < 4; ++layer) x = Softmax(x * 2);
    return x;
  });
  const NDArray x = RandomNormal(cpu_, {kThreads / 4, 16});
  layers(x);
  EXPECT_EQ(LoopsOf([&] { layers(x); }), 1);
}

TEST_F(WavesTest, ABadIndexLeavesBorrowedMemoryAlone) {
  const int64_t rows = 2 * int64_t{kThreads};
  Floats sums(rows * 8);
  NDArray borrowed = Borrow(cpu_, std::span(sums), {rows, 8});
  const NDArray table = RandomNormal(cpu_, {3, 8});
  const auto add = Capture([&](const NDArray& i) { borrowed += Softmax(Gather(table, 0, i)); });
  const NDArray indices = RandomInt(cpu_, {rows}, 0, 3);
  add(indices);
  runtime_.WaitAll();
  const Floats before = sums;
  add(indices + 3);
  EXPECT_THROW(runtime_.WaitAll(), InvalidArgument);
  EXPECT_EQ(sums, before);
}

TEST_F(WavesTest, ABadIndexStopsOnlyWhatDependsOnIt) {
  nn::Sequential spoiled = SmallMlp(cpu_, 16, 0);
  nn::Sequential sound = SmallMlp(cpu_, 16, 0);
  const NDArray x = RandomNormal(cpu_, {2 * kThreads, 8});
  const NDArray labels = RandomInt(cpu_, {2 * kThreads}, 0, 3);
  nn::Adam first(spoiled.Parameters());
  nn::Adam second(sound.Parameters());
  const auto step = Capture([&](const NDArray& doubtful) {
    return std::vector{TrainStep(spoiled, first, x, doubtful), TrainStep(sound, second, x, labels)};
  });
  step(labels.Clone());
  const Floats spoiled_before = Weights(spoiled);
  const Floats sound_before = Weights(sound);

  const std::vector<NDArray> losses = step(labels + 3);
  EXPECT_THROW_WITH(Values(losses[0]), InvalidArgument, "has label");
  EXPECT_GT(losses[1].Item<float>(), 0);
  EXPECT_THROW(runtime_.WaitAll(), InvalidArgument);
  EXPECT_EQ(Weights(spoiled), spoiled_before);
  EXPECT_NE(Weights(sound), sound_before);
}

}  // namespace
}  // namespace tally::testing
