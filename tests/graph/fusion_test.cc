#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "tests/support/fusion_cases.h"
#include "tests/support/random_elementwise.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using A = const NDArray&;

class FusionTest : public RuntimeTest {
 protected:
  // The text of the graph of `function`, whose result must have the eager bits.
  template <typename Function>
  std::string TextOf(const Function& function) {
    const auto captured = Capture(function);
    EXPECT_EQ(BitsOf(captured(x_.Clone(), y_.Clone())), BitsOf(function(x_.Clone(), y_.Clone())));
    return captured.GraphText();
  }

  // The operators in that text, in order.
  template <typename Function>
  std::vector<std::string> CallsOf(const Function& function) {
    std::vector<std::string> calls;
    const std::vector<std::string> lines = absl::StrSplit(TextOf(function), '\n');
    for (const std::string& line : lines) {
      if (line.find(" = ") == std::string::npos) continue;
      const size_t begin = line.find(" = ") + 3;
      const std::string op = line.substr(begin, line.find_first_of("{( ", begin) - begin);
      if (op != "input" && op != "view") calls.push_back(op);
    }
    return calls;
  }

  const NDArray x_ = RandomNormal(cpu_, {16, 16});
  const NDArray y_ = RandomNormal(cpu_, {16, 16});
};

TEST_F(FusionTest, TheTextGivesEveryStage) {
  const auto choice = [](A x, A y) {
    const NDArray large = x > 0.5;
    return Cast(Where(large, x * 2, y), DType::kInt32);
  };
  EXPECT_THAT(TextOf(choice),
              HasSubstr(" = compare+multiply_scalar+where+copy{constant=0.5, greater=[0, 2], "
                        "multiply_scalar=[0], number=2, where=[3, 4, 1], dtype=int32}(%0, %1)"));
  EXPECT_THAT(TextOf([](A x, A y) { return y - Linear(x, y); }),
              HasSubstr("{has_bias=false, product=1, subtract=[0, 1]}(%0, %1, %1)"));
}

TEST_F(FusionTest, ACastJoinsTheCallThatMakesItsInputOrThoseThatReadIt) {
  const NDArray scale = RandomNormal(cpu_, {16});
  const auto narrow = [](A x, const Name& name = {}) { return Cast(x, DType::kBFloat16, name); };
  const auto norm = [&](A x, const Name& name = {}) {
    return ApplyLayerNorm(x, scale, scale, 1e-5, name);
  };
  // The peak is at the end, and has room for a norm that cannot work in place.
  const auto tall = [](A x) { return Repeat(x, {4, 1}); };
  const auto copies = [&](const auto& function) {
    return std::ranges::count(CallsOf(function), "copy") -
           std::ranges::count(CallsOf([&](A x, A /*y*/) { return tall(x); }), "copy");
  };
  EXPECT_EQ(copies([&](A x, A /*y*/) { return tall(narrow(norm(x))); }), 0);
  EXPECT_EQ(copies([&](A x, A /*y*/) { return tall(Transpose(narrow(Transpose(norm(x))))); }), 0);
  EXPECT_EQ(copies([&](A x, A /*y*/) { return tall(narrow(norm(x, "kept"))); }), 1);
  EXPECT_EQ(copies([&](A x, A /*y*/) { return tall(narrow(norm(x), "stored")); }), 0);
  EXPECT_EQ(copies([&](A x, A /*y*/) { return tall(narrow(Slice(norm(x), 0, 8, 16))); }), 1);

  // The gradient of the norm arrives as a part of a bfloat16 array.
  const auto gradient = [&](A x, A y) {
    NDArray leaf = x.Detach();
    leaf.AttachGrad();
    const Record record;
    const NDArray both = Concat({narrow(y), narrow(norm(leaf))}, 0);
    const NDArray loss = Sum(Softmax(both) * both);
    const PauseRecording pause;
    return Grad(loss, {leaf}).front();
  };
  EXPECT_THAT(TextOf(gradient), HasSubstr("layer_norm_gradient{bfloat16_inputs=[0]}"));
}

TEST_F(FusionTest, MembersNeedNotBeAdjacentAndMayShareAValue) {
  EXPECT_THAT(CallsOf([](A x, A y) {
                const NDArray shared = x * y;
                const NDArray other = Softmax(y);
                const NDArray squashed = Tanh(shared);
                return squashed * shared + other;
              }),
              ElementsAre("softmax", "multiply+tanh+multiply+add"));
}

TEST_F(FusionTest, AValueThatIsNamedOrNeededElsewhereIsStored) {
  EXPECT_THAT(CallsOf([](A x, A y) { return Relu(Tanh(x + y, "kept") * 2); }),
              ElementsAre("add+tanh", "multiply_scalar+relu"));
  EXPECT_THAT(CallsOf([](A x, A y) {
                const NDArray sum = x + y;
                const NDArray other = Softmax(sum);
                return Tanh(sum) * other;
              }),
              ElementsAre("add", "softmax", "tanh+multiply"));
}

TEST_F(FusionTest, AConstantJoinsEveryChainAndIsStoredOnlyForOtherReaders) {
  const auto twice = [&](A x, A y) {
    const NDArray ones = Ones(cpu_, {16, 16});
    return Softmax(x + ones) * (y - ones);
  };
  EXPECT_THAT(CallsOf(twice), ElementsAre("add", "softmax", "subtract+multiply"));
  const auto shared = [&](A x, A /*y*/) {
    const NDArray ones = Ones(cpu_, {16, 16});
    return Softmax(ones) + (x + ones);
  };
  EXPECT_THAT(CallsOf(shared), ElementsAre("fill", "softmax", "add+add"));
}

TEST_F(FusionTest, ASmallValueIsNotComputedAgainForEachElementOfALargeOne) {
  EXPECT_THAT(CallsOf([](A x, A y) { return Relu(x * Exp(Slice(y, 0, 0, 1))); }),
              ElementsAre("exp", "multiply+relu"));
}

TEST_F(FusionTest, ALongExpressionIsCutAtTheLimits) {
  const auto deep = [](A x, A /*y*/) {
    NDArray value = x;
    for (int i = 0; i < 32; ++i) value = -value;
    return value;
  };
  EXPECT_EQ(CallsOf(deep).size(), 2);
  const auto wide = [](A x, A y) {
    NDArray sum = x;
    for (int i = 0; i < 7; ++i) sum = sum + Slice(y, 0, i, i + 1);
    return sum;
  };
  EXPECT_THAT(CallsOf(wide), ElementsAre("add+add", "add+add+add+add+add"));
}

TEST_F(FusionTest, NoReadMovesPastAWrite) {
  EXPECT_THAT(CallsOf([](NDArray x, A y) {
                const NDArray before = x * 2;
                x += y;
                return before + x;
              }),
              ElementsAre("multiply_scalar", "add", "add"));
  EXPECT_THAT(CallsOf([](NDArray x, A y) { return x += Tanh(x) * y; }),
              ElementsAre("tanh+multiply+add"));
}

TEST_F(FusionTest, NoWriteMovesPastARead) {
  const auto write_product = [](bool read_between) {
    return [read_between](A x, A y) {
      NDArray target = Softmax(x);
      const NDArray product = MatMul(x, y);
      const NDArray other = Softmax(read_between ? target : y);
      target.CopyFrom(Relu(product));
      return Concat({target, other}, 0);
    };
  };
  EXPECT_THAT(CallsOf(write_product(false)),
              ElementsAre("softmax", "matmul+relu+copy", "softmax", "join"));
  EXPECT_THAT(CallsOf(write_product(true)),
              ElementsAre("softmax", "matmul", "softmax", "relu+copy", "join"));
}

TEST_F(FusionTest, ACallStaysWhereItFreesMoreThanItMakes) {
  EXPECT_THAT(CallsOf([](A x, A y) {
                const NDArray two_into_one = Softmax(x) * Softmax(y);
                return two_into_one + LogSoftmax(x);
              }),
              ElementsAre("softmax", "softmax", "multiply", "log_softmax", "add"));
  EXPECT_THAT(CallsOf([](A x, A y) {
                const NDArray mask = Softmax(x) > 0.1;
                return Where(mask, Softmax(y), 0);
              }),
              ElementsAre("softmax", "compare", "softmax", "where"));
}

TEST_F(FusionTest, AProductIsStoredBesideItsEpilogueOnlyIfThePeakHasRoom) {
  const auto with_temporary = [](int copies) {
    return [copies](A x, A y) {
      const NDArray product = MatMul(x, y);
      const NDArray total = Sum(Stack(std::vector(copies, x)));
      return MatMul(Gelu(product), product) * total;
    };
  };
  EXPECT_THAT(CallsOf(with_temporary(1)),
              ElementsAre("matmul+gelu", "join", "sum", "matmul+multiply"));
  EXPECT_THAT(CallsOf(with_temporary(4)),
              ElementsAre("matmul", "join", "sum", "gelu", "matmul+multiply"));
}

TEST_F(FusionTest, RandomProgramsKeepTheirBits) {
  ExpectRandomProgramsKeepBits(cpu_, 5, /*first_seed=*/0, /*count=*/600);
  ExpectRandomProgramsKeepBits(cpu_, 37, /*first_seed=*/600, /*count=*/100);
  ExpectRandomProgramsKeepBits(cpu_, 259, /*first_seed=*/700, /*count=*/10);
}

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
                         {"mlp:dense0 dense+tanh", "mlp:dropout0 dropout+tanh_gradient"}));
}

}  // namespace
}  // namespace tally::testing
