// What a custom operator gets from the runtime: a workspace, a parallel loop and a random key.

#include <set>
#include <stdexcept>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::Contains;
using CustomResourcesTest = RuntimeTest;

// Multiplies each element by a random factor, which passes through the workspace. A NaN throws.
struct Jitter : CustomOperator {
  explicit Jitter(bool uses_random = true)
      : CustomOperator(
            "jitter",
            {.saves_inputs = false, .independent_rows = true, .uses_random = uses_random}) {}

  size_t WorkspaceBytes(const std::vector<ArrayType>& inputs, bool /*on_gpu*/) const override {
    EXPECT_EQ(inputs.size(), 1);
    return inputs[0].shape.num_elements() * sizeof(double);
  }
  void Run(const KernelArrays& arrays) const override {
    const auto x = arrays.input<float>(0);
    const auto factors = arrays.workspace<double>();
    ASSERT_EQ(factors.size(), x.size());
    arrays.ParallelFor(std::ssize(x), [&](int64_t i) {
      if (x[i] != x[i]) throw std::domain_error("not a number");
      factors[i] = RandomWords(*arrays.random_key(), i).words[0] >> 16;
    });
    for (size_t i = 0; i < x.size(); ++i)
      arrays.output<float>(0)[i] = x[i] * static_cast<float>(factors[i]);
  }
  std::vector<NDArray> Gradient(const GradientArrays& arrays) const override {
    EXPECT_TRUE(arrays.inputs.empty());
    return ApplyOperatorWithKey(*this, arrays.output_gradients, arrays.random_key);
  }
};

NDArray Jittered(const NDArray& x) { return ApplyOperator(Jitter(), {x})[0]; }

TEST_F(CustomResourcesTest, RandomWordsArePhiloxs) {  // The known answer of Random123, for zeros.
  EXPECT_THAT(RandomWords({}, 0).words,
              ::testing::ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
}

TEST_F(CustomResourcesTest, EachCallAndReplayHasANewSeededKeyThatItsGradientShares) {
  NDArray x = Ones(cpu_, {2, 50});
  x.AttachGrad();
  const auto step = [&] {
    const Record record;
    NDArray y = Jittered(x);
    Sum(y).Backward();
    return y.Detach();
  };
  const auto three_of = [&](const auto& function) {
    runtime_.Seed(7);
    std::vector<Floats> results;
    for (int i = 0; i < 3; ++i) {
      results.push_back(Values(function()));
      EXPECT_EQ(Values(x.grad()), results.back());
    }
    return results;
  };
  const std::vector<Floats> eager = three_of(step);
  EXPECT_EQ(std::set(eager.begin(), eager.end()).size(), 3);
  EXPECT_EQ(three_of(Capture(step)), eager);
  const auto forward = Capture([](const NDArray& a) { return Jittered(a); });
  EXPECT_EQ(three_of([&] {
              const Record record;
              NDArray y = forward(x);
              Sum(y).Backward();
              return y;
            }),
            eager);
}

TEST_F(CustomResourcesTest, TheWorkspaceIsBookedAlikeInDryRuns) {
  for (const bool captured : {false, true}) {
    const auto peak = [&](bool dry) {
      Runtime runtime({.dry_run = dry});
      const auto call = [](const NDArray& a) { return Jittered(a); };
      const NDArray x = Ones(runtime.cpu(), {1024});
      captured ? Capture(call)(x) : call(x);
      return runtime.profiler().AtPeak(runtime.cpu());
    };
    const std::vector<Allocation> rows = peak(false);
    EXPECT_EQ(rows, peak(true));
    EXPECT_THAT(rows,
                Contains(::testing::AllOf(::testing::Field(&Allocation::role, Role::kWorkspace),
                                          ::testing::Field(&Allocation::requested_bytes, 8192))));
  }
}

TEST_F(CustomResourcesTest, AnExceptionInTheLoopReachesTheReader) {
  const NDArray y = Jittered(Log(Counting({1000}) - 1));
  EXPECT_THROW_WITH(Values(y), std::domain_error, "not a number");
}

TEST_F(CustomResourcesTest, MisusedKeysAreRefusedAndDrawNothing) {
  const NDArray x = Vector({1});
  EXPECT_THROW_WITH(Values(ApplyOperator(Jitter(false), {x})[0]), InvalidArgument,
                    "set uses_random");
  EXPECT_THROW_WITH(ApplyOperatorWithKey(Jitter(false), {x}, x), InvalidArgument,
                    "does not set uses_random");
  EXPECT_THROW_WITH(ApplyOperatorWithKey(Jitter(), {x}, x), InvalidArgument,
                    "float32 [1] is no random key");
  EXPECT_THROW_WITH(ApplyOperator(Jitter(), {x, Ones(Runtime().cpu(), {1})}), InvalidArgument,
                    "one Runtime");
  EXPECT_EQ(Values(Jittered(x)), Values(Jittered(Ones(Runtime().cpu(), {1}))));
}

}  // namespace
}  // namespace tally::testing
