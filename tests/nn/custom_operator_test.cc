#include <algorithm>
#include <stdexcept>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;

// From a and b to a * b and a + b.
struct ProductAndSum : CustomOperator {
  ProductAndSum() : CustomOperator(std::string("product_and_sum")) {}

  std::vector<ArrayType> Infer(const std::vector<ArrayType>& inputs) const override {
    if (inputs.at(0).shape != inputs.at(1).shape) throw InvalidArgument("the shapes differ");
    return inputs;
  }
  void Run(const KernelArrays& arrays) const override {
    const auto a = arrays.input<float>(0);
    const auto b = arrays.input<float>(1);
    if (std::ranges::count(a, 13.0F) > 0) throw std::domain_error("unlucky");
    std::ranges::transform(a, b, arrays.output<float>(0).begin(), std::multiplies());
    std::ranges::transform(a, b, arrays.output<float>(1).begin(), std::plus());
  }
  std::vector<NDArray> Gradient(const GradientArrays& arrays) const override {
    const auto& given = arrays.output_gradients;
    return {given[0] * arrays.inputs[1] + given[1], given[0] * arrays.inputs[0] + given[1]};
  }
};

// Copies its first input, and claims whatever gradients it is told to.
struct Claims : CustomOperator {
  explicit Claims(std::vector<NDArray> (*rule)(const GradientArrays&))
      : CustomOperator("claims", {.saves_inputs = false, .saves_outputs = true}), rule(rule) {}

  void Run(const KernelArrays& arrays) const override {
    const auto x = arrays.input<float>(0);
    std::ranges::copy(x, arrays.output<float>(0).begin());
  }
  std::vector<NDArray> Gradient(const GradientArrays& arrays) const override {
    return rule == nullptr ? CustomOperator::Gradient(arrays) : rule(arrays);
  }

  std::vector<NDArray> (*rule)(const GradientArrays&);
};

// The position and the value of the first element.
struct First : CustomOperator {
  First() : CustomOperator("first") {}

  std::vector<ArrayType> Infer(const std::vector<ArrayType>& /*inputs*/) const override {
    return {{DType::kInt64, {}}, {DType::kFloat32, {1}}};
  }
  void Run(const KernelArrays& arrays) const override {
    arrays.output<int64_t>(0)[0] = 0;
    arrays.output<float>(1)[0] = arrays.input<float>(0)[0];
  }
  std::vector<NDArray> Gradient(const GradientArrays& arrays) const override {
    EXPECT_FALSE(arrays.output_gradients[0].defined());
    return {arrays.output_gradients[1]};
  }
};

// Halves the square of its input. Its gradient is computed in place, in the array of its choice.
struct InPlaceGradient : CustomOperator {
  explicit InPlaceGradient(bool into_input = false)
      : CustomOperator("in_place"), into_input(into_input) {}

  void Run(const KernelArrays& arrays) const override {
    for (size_t i = 0; i < arrays.input<float>(0).size(); ++i)
      arrays.output<float>(0)[i] = arrays.input<float>(0)[i] * arrays.input<float>(0)[i] / 2;
  }
  std::vector<NDArray> Gradient(const GradientArrays& arrays) const override {
    NDArray product = into_input ? arrays.inputs[0] : arrays.output_gradients[0];
    product *= into_input ? arrays.output_gradients[0] : arrays.inputs[0];
    return {product};
  }

  bool into_input;
};

struct Refuses : CustomOperator {
  Refuses() : CustomOperator("refuses") {}

  void Run(const KernelArrays& arrays) const override {
    arrays.input<float>(0);
    throw InvalidArgument("no");
  }
};

using CustomOperatorTest = RuntimeTest;

TEST_F(CustomOperatorTest, DifferentiatesWithAnOutputUnused) {
  const NDArray a = Leaf({1, 2});
  const NDArray b = Leaf({3, 5});
  const Record record;
  const std::vector<NDArray> results = ApplyOperator(ProductAndSum(), {a, b});
  EXPECT_THAT(Values(results[1]), ElementsAre(4, 7));
  Sum(results[0]).Backward();
  EXPECT_THAT(Values(a.grad()), ElementsAre(3, 5));
  EXPECT_THAT(Values(b.grad()), ElementsAre(1, 2));
}

TEST_F(CustomOperatorTest, DifferentiatesAnOutputThatFollowsAnInteger) {
  const NDArray x = Leaf({5});
  const Record record;
  (ApplyOperator(First(), {x})[1] * 2 + x).Backward();
  EXPECT_THAT(Values(x.grad()), ElementsAre(3));
}

TEST_F(CustomOperatorTest, GetsItsInputsInRowMajorOrder) {
  const NDArray x = Counting({2, 2});
  EXPECT_THAT(Values(ApplyOperator(ProductAndSum(), {Transpose(x), x})[1]),
              ElementsAre(0, 3, 3, 6));
}

TEST_F(CustomOperatorTest, NamesItsMemoryAfterItselfOrItsNode) {
  const ProfilerScope scope("mine");
  const NDArray x = Vector({1});
  const auto unnamed = ApplyOperator(ProductAndSum(), {x, x});
  const auto named = ApplyOperator(ProductAndSum(), {x, x}, "both");
  EXPECT_THAT(Owners(Live()), Contains("mine:product_and_sum/activation").Times(2));
  EXPECT_THAT(Owners(Live()), Contains("mine:both/activation").Times(2));
}

TEST_F(CustomOperatorTest, IsCapturedAndPlannedExactly) {
  const auto run = [](bool dry) {
    Runtime runtime({.dry_run = dry});
    const nn::Parameter w(runtime.cpu(), "w", {100}, nn::Constant(2));
    const auto step = Capture([&](const NDArray& x) {
      const Record record;
      Sum(ApplyOperator(ProductAndSum(), {w.value(), x})[0]).Backward();
    });
    for (const double value : {3, 4}) step(Full(runtime.cpu(), {100}, value));
    if (!dry) {
      EXPECT_EQ(Values(w.grad()), Floats(100, 4));
    }
    return runtime.profiler().AtPeak(runtime.cpu());
  };
  EXPECT_EQ(run(true), run(false));
}

TEST_F(CustomOperatorTest, SaysWhatIsWrongWithACall) {
  EXPECT_THROW_WITH(ApplyOperator(ProductAndSum(), {Vector({1}), Vector({1, 2})}, "mix"),
                    InvalidArgument, "mix (product_and_sum): the shapes differ");
  EXPECT_THROW_WITH(ApplyOperator(ProductAndSum(), {}), InvalidArgument, "needs an input");
  Runtime dry({.dry_run = true});
  EXPECT_THROW_WITH(ApplyOperator(Claims(nullptr), {Ones(dry.gpu(), {1})}), InvalidArgument,
                    "does not run on a GPU");
}

TEST_F(CustomOperatorTest, AFailedKernelFailsItsOutputs) {
  const NDArray unlucky = ApplyOperator(ProductAndSum(), {Vector({13}), Vector({1})})[0];
  EXPECT_THROW_WITH(Values(unlucky), std::domain_error, "unlucky");
  const NDArray whole = ApplyOperator(Claims(nullptr), {Full(cpu_, {1}, 1, DType::kInt32)})[0];
  EXPECT_THROW_WITH(Values(whole), InvalidArgument, "input 0 for float32, but it is int32");
}

TEST_F(CustomOperatorTest, AKernelsErrorNamesItsPlaceOnce) {
  using ::testing::StrEq;
  using ::testing::ThrowsMessage;
  const auto eager = [](const NDArray& x) { return ApplyOperator(Refuses(), {x}, "mine")[0]; };
  const auto captured = Capture(eager);
  const auto own = ThrowsMessage<InvalidArgument>(StrEq("mine (refuses): no"));
  EXPECT_THAT([&] { Values(eager(Vector({1}))); }, own);
  EXPECT_THAT([&] { Values(captured(Vector({1}))); }, own);
  EXPECT_THAT([&] { Values(eager(Full(cpu_, {1}, 1, DType::kInt32))); },
              ThrowsMessage<InvalidArgument>(
                  StrEq("mine (refuses): the kernel takes input 0 for float32, but it is int32")));
}

TEST_F(CustomOperatorTest, GradientMayOverwriteAGradientThatIsBroadcastOrShared) {
  const NDArray x = Leaf({2, 3, 5});
  const NDArray head = Vector({1, 2, 3});
  const auto check = [&](const auto& function, const NDArray& given, const Floats& expected) {
    const auto captured = Capture(function);
    for (const bool eager : {true, false, false}) {
      const Record record;
      (eager ? function(x) : captured(x)).Backward(given);
      EXPECT_EQ(Values(x.grad()), expected) << (eager ? "eager" : "captured");
      EXPECT_THAT(Values(head), ElementsAre(1, 2, 3));
    }
  };
  const auto op = [](const NDArray& a) { return ApplyOperator(InPlaceGradient(), {a})[0]; };
  check([&](const NDArray& a) { return Sum(op(a)); }, Ones(cpu_, {}), {2, 3, 5});
  check(op, head, {2, 6, 15});
  check([&](const NDArray& a) { return (op(a) + op(a)) * 2; }, head, {8, 24, 60});
}

TEST_F(CustomOperatorTest, APrivateGradientIsNotCopied) {
  const NDArray x = Leaf({2, 3, 5});
  x.grad();
  const Record record;
  const NDArray y = ApplyOperator(InPlaceGradient(), {x})[0];
  const size_t before = runtime_.profiler().AtPeak(cpu_).size();
  y.Backward();
  EXPECT_EQ(runtime_.profiler().AtPeak(cpu_).size(), before + 1);  // The ones that it starts from.
}

TEST_F(CustomOperatorTest, GradientMayOverwriteASavedArrayWithoutHarm) {
  const NDArray x = Leaf({2, 3, 5});
  const auto op = [](const NDArray& a) {
    return Sum(ApplyOperator(InPlaceGradient(true), {a})[0]);
  };
  const Record record;
  const NDArray of_temporary = op(x + 1);
  of_temporary.Backward();
  EXPECT_THAT(Values(x.grad()), ElementsAre(3, 4, 6));
  for (const bool captured : {false, true}) {
    (captured ? Capture(op)(x) : op(x)).Backward();
    EXPECT_THAT(Values(x.grad()), ElementsAre(2, 3, 5));
    EXPECT_THAT(Values(x), ElementsAre(2, 3, 5));
  }
  const Claims writes_a_view([](const GradientArrays& arrays) {
    NDArray first = Slice(arrays.outputs[0], 0, 0, 1);
    first *= 2;
    return arrays.output_gradients;
  });
  const NDArray held = ApplyOperator(writes_a_view, {x})[0];
  EXPECT_THROW_WITH(held.Backward(), InvalidArgument, "Clone it first");
}

TEST_F(CustomOperatorTest, GradientLeavesARetainedHistoryWhole) {
  const NDArray x = Leaf({2, 3, 5});
  const Record record;
  const NDArray y = ApplyOperator(InPlaceGradient(true), {x + 1})[0];
  const NDArray loss = Sum(y * 2);
  for (const bool retain_graph : {true, false}) {
    loss.Backward({.retain_graph = retain_graph});
    EXPECT_THAT(Values(x.grad()), ElementsAre(6, 8, 12));
  }
}

TEST_F(CustomOperatorTest, ChecksWhatGradientReturns) {
  using Arrays = std::vector<NDArray>;
  const NDArray x = Leaf({2, 3});
  const auto backward = [&](Arrays (*rule)(const GradientArrays&)) {
    const Record record;
    ApplyOperator(Claims(rule), {x})[0].Backward();
  };
  backward([](const GradientArrays& arrays) { return arrays.outputs; });
  EXPECT_THAT(Values(x.grad()), ElementsAre(2, 3));
  backward([](const GradientArrays&) { return Arrays(1); });
  EXPECT_THAT(Values(x.grad()), ElementsAre(0, 0));
  EXPECT_THROW_WITH(backward(nullptr), InvalidArgument, "claims has no gradient");
  EXPECT_THROW_WITH(backward([](const GradientArrays& arrays) { return arrays.inputs; }),
                    InvalidArgument, "returns 0 arrays for 1 inputs");
  EXPECT_THROW_WITH(backward([](const GradientArrays& a) { return Arrays{Sum(a.outputs[0])}; }),
                    InvalidArgument, "the gradient of input 0 is float32 []");
}

}  // namespace
}  // namespace tally::testing
