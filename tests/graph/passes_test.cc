// The text of graphs, what the passes and the planner make of them, and the memory that results.

#include <functional>
#include <random>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using GraphTextTest = RuntimeTest;

TEST_F(GraphTextTest, ShowsValuesViewsAttributesAndPlaces) {
  NDArray total = Zeros(cpu_, {}, "total");
  const auto function = Capture([&](const NDArray& x) {
    const NDArray square = MatMul(x, Transpose(x));
    total += Sum(square);
    return Softmax(square);
  });
  EXPECT_EQ(function.GraphText(), "");
  function(Ones(cpu_, {8, 2}, "x"));
  EXPECT_EQ(function.GraphText(), R"(%0 = input float32[8, 2]  # x
%1 = input float32[]  # total
stage arena=64 buffer1=256
%2 = view(%0) float32[2, 8] strides [1, 2]
%3 = matmul(%0, %2) float32[8, 8] in buffer1  # matmul
%4 = sum{axes=[0, 1], retained=[]}(%3) float32[] in arena  # sum
%5 = add(%1, %4) float32[] over %1  # add
%6 = softmax(%3) float32[8, 8] in buffer1  # softmax
return %6
)");
}

TEST_F(GraphTextTest, ShowsEachBackwardPassThatHasRun) {
  nn::Dense layer(2, {.bias = false});
  layer.Initialize(cpu_);
  layer.Hybridize();
  const Record record;
  const NDArray x = Ones(cpu_, {4, 3}, "x");
  layer(x).Backward();
  layer(x).Backward({.accumulate = true});
  const std::string text = layer.GraphText();
  EXPECT_THAT(text, HasSubstr("save %0\nreturn %2\n\nbackward\n"));
  EXPECT_THAT(text, HasSubstr("%4 = matmul{in_order=true}(%3, %0) float32[2, 3] over %1"));
  EXPECT_THAT(text, HasSubstr("%4 = matmul{in_order=true}(%3, %0, %1) float32[2, 3] over %1"));
}

TEST_F(GraphTextTest, ANameCannotBreakALine) {
  const auto function = Capture([](const NDArray& x) { return Tanh(x, "two\nlines"); });
  function(Vector({1}));
  EXPECT_THAT(function.GraphText(), HasSubstr("# two\\nlines\n"));
}

TEST_F(GraphTextTest, DeadCodeGoesUnlessItCanBeObserved) {
  const auto function = Capture([&](const NDArray& x, const NDArray& index) {
    Sum(Softmax(Transpose(x)));
    Sqrt(x, "named");
    Gather(x, 0, index);
    RandomUniform(cpu_, {2});
    return Exp(x);
  });
  function(Ones(cpu_, {2, 2}), RandomInt(cpu_, {1}, 0, 2));
  const std::string text = function.GraphText();
  for (const char* gone : {"sum", "softmax", "view"}) EXPECT_THAT(text, Not(HasSubstr(gone)));
  for (const char* kept : {"sqrt", "gather", "uniform", "exp"}) EXPECT_THAT(text, HasSubstr(kept));
}

TEST_F(GraphTextTest, TheCheckingModeRunsTheSameProgram) {
  const auto function = [](const NDArray& x) { return Tanh(MatMul(x, x) * 2); };
  const auto plain = Capture(function);
  const auto checked = Capture(function, {.check = true});
  for (int i = 0; i < 2; ++i) checked(Ones(cpu_, {4, 4}));
  plain(Ones(cpu_, {4, 4}));
  EXPECT_THAT(checked.GraphText(), HasSubstr("matmul+"));
  EXPECT_EQ(checked.GraphText(), plain.GraphText());
}

// The result has no room for the wide value, and need not exist beside it.
TEST_F(GraphTextTest, ALargeResultIsAllocatedOnlyWhenItsStageBegins) {
  const NDArray wide = Ones(cpu_, {256, 4});
  const auto function = Capture([&](const NDArray& x) {
    const NDArray narrow = Linear(Softmax(Linear(x, wide)), Transpose(wide));
    return Linear(narrow, Slice(wide, 0, 0, 128));
  });
  function(Ones(cpu_, {16, 4}));
  EXPECT_THAT(function.GraphText(), ::testing::ContainsRegex("stage .*\nstage buffer[0-9]=8192\n"));
}

class Residual : public nn::Block {
 public:
  Residual(int64_t channels, int64_t inner)
      : Block("residual"), branch_(AddChild("branch", nn::Sequential())) {
    branch_.Add(nn::Conv2d(inner, 1));
    branch_.Add(nn::Activation(nn::Act::kGelu));
    branch_.Add(nn::Conv2d(channels, 1));
  }

 private:
  NDArray Forward(const NDArray& x) override { return x + branch_(x); }

  nn::Sequential& branch_;
};

// Its layers widen and narrow in any order.
nn::Sequential RandomNet(unsigned seed) {
  std::mt19937 random(seed);
  nn::Sequential net;
  int64_t channels = 8;
  for (size_t layers = 2 + random() % 8; layers > 0; --layers) {
    const int64_t width = 4 * (1 + random() % 16);
    const unsigned kind = random() % 8;
    if (kind < 2) net.Add(nn::Conv2d(channels = width, 3, {.padding = 1}));
    if (kind == 2) net.Add(nn::Dense(width, {.activation = nn::Act::kRelu}));
    if (kind == 3) net.Add(Residual(channels, width));
    if (kind == 4) net.Add(nn::BatchNorm());
    if (kind == 5) net.Add(nn::Activation(nn::Act::kTanh));
    if (kind == 6) net.Add(nn::Upsample(2));
    if (kind == 7) net.Add(nn::Dropout(0.5));
  }
  net.Add(nn::Dense(4 * (1 + random() % 16), {.activation = static_cast<nn::Act>(random() % 3)}));
  return net;
}

void ExpectPeakNearEager(const std::function<void(nn::Block&, const NDArray&)>& use) {
  for (unsigned seed = 1; seed <= 100; ++seed) {
    const auto peak = [&](bool hybridized) {
      Runtime runtime({.dry_run = true});
      nn::Sequential net = RandomNet(seed);
      net.Initialize(runtime.cpu());
      const NDArray x = Ones(runtime.cpu(), {16, 8, 16, 16});
      net(x);
      if (hybridized) net.Hybridize();
      const MemoryScope scope(runtime.cpu());
      use(net, x);
      return static_cast<double>(scope.peak_bytes());
    };
    EXPECT_LE(peak(true), 1.02 * peak(false)) << "seed " << seed;
  }
}

TEST(HybridizedMemory, InferenceTakesNoMoreThanEagerCode) {
  ExpectPeakNearEager([](nn::Block& net, const NDArray& x) { net(x); });
}

TEST(HybridizedMemory, AccumulationTakesNoMoreThanEagerCode) {
  ExpectPeakNearEager([](nn::Block& net, const NDArray& x) {
    const Record record;
    for (int i = 0; i < 2; ++i) {
      const NDArray loss = Mean(Abs(net(x)));
      loss.Backward({.accumulate = true});
    }
  });
}

TEST(HybridizedMemory, StagesKeepTheBits) {
  for (unsigned seed = 1; seed <= 20; ++seed) {
    const auto outcome = [&](bool hybridized) {
      Runtime runtime({.threads = 2});
      nn::Sequential net = RandomNet(seed);
      net.Initialize(runtime.cpu());
      if (hybridized) net.Hybridize();
      const NDArray x = RandomNormal(runtime.cpu(), {2, 8, 4, 4});
      std::vector<Floats> seen = {Values(net(x))};
      const Record record;
      for (const bool accumulate : {false, true}) {
        const NDArray loss = Mean(Abs(net(x)));
        loss.Backward({.accumulate = accumulate});
      }
      for (const auto& [key, parameter] : net.Parameters())
        seen.push_back(Values(parameter.grad()));
      return seen;
    };
    EXPECT_EQ(outcome(true), outcome(false)) << "seed " << seed;
  }
}

using RefusedReplayTest = RuntimeTest;

TEST_F(RefusedReplayTest, HasRunNoStage) {
  NDArray calls = Vector({0});
  const NDArray wide = Ones(cpu_, {256, 4});
  const NDArray square = Ones(cpu_, {200, 200});
  const auto function = Capture([&](const NDArray& x) {
    calls += 1;
    const NDArray pair = Linear(Linear(x, Slice(wide, 0, 0, 200)), square);
    return Linear(Slice(pair, 1, 0, 4) * 2, wide);
  });
  const NDArray x = Ones(cpu_, {64, 4});
  const MemoryScope scope(cpu_);
  function(x);
  ASSERT_THAT(function.GraphText(), ::testing::ContainsRegex("stage .*\nstage"));
  cpu_.SetMemoryBudget(cpu_.memory().live_bytes + scope.peak_bytes() - 1);
  EXPECT_THROW(function(x), OutOfMemory);
  EXPECT_EQ(Values(calls), Floats({1}));
}

TEST_F(RefusedReplayTest, LeavesSmallerCallsTheirRoom) {
  const auto function =
      Capture([](const NDArray& x) { return Concat({x, Softmax(Concat({x, x}))}); });
  const NDArray large = Ones(cpu_, {1 << 16});
  cpu_.SetMemoryBudget(cpu_.memory().live_bytes + (size_t{3} << 18));
  EXPECT_THROW(function(large), OutOfMemory);
  EXPECT_EQ(function(Slice(large, 0, 0, 1 << 15)).shape(), Shape({3 << 15}));
}

}  // namespace
}  // namespace tally::testing
