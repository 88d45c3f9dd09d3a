#include <cmath>
#include <string>
#include <vector>

#include "tests/support/huge_attention_bias.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Not;
using ::testing::Pointwise;
using Handles = std::vector<NDArray>;

class SequenceLayers : public RuntimeTest {
 protected:
  template <typename Layer>
  Layer Ready(Layer layer) {
    layer.Initialize(cpu_);
    return layer;
  }

  NDArray Noise(const Shape& shape) { return RandomNormal(cpu_, shape); }

  static void ExpectAlike(const NDArray& actual, const NDArray& expected) {
    ASSERT_EQ(actual.shape(), expected.shape());
    EXPECT_THAT(Values(actual), Pointwise(FloatNear(1e-5), Values(expected)));
  }

  static std::vector<std::string> KeysAndShapes(const nn::Block& block) {
    std::vector<std::string> rows;
    for (const auto& [key, parameter] : block.Parameters()) {
      rows.push_back(key + " " + ::testing::PrintToString(parameter.value().shape()));
    }
    return rows;
  }
};

TEST_F(SequenceLayers, EmbeddingPicksRowsAndAddsUpTheirGradients) {
  nn::Embedding embedding = Ready(nn::Embedding(3, 2));
  embedding.weight().value().CopyFrom(Counting({3, 2}));
  const Record record;
  const NDArray rows = embedding(FromVector<int64_t>(cpu_, {2, 0, 2}, {1, 3}));
  EXPECT_EQ(rows.shape(), Shape({1, 3, 2}));
  EXPECT_THAT(Values(rows), ElementsAre(4, 5, 0, 1, 4, 5));
  rows.Backward();
  EXPECT_THAT(Values(embedding.weight().grad()), ElementsAre(1, 1, 0, 0, 2, 2));
}

TEST_F(SequenceLayers, EmbeddingRefusesTokensOutsideTheVocabulary) {
  nn::Embedding embedding = Ready(nn::Embedding(3, 2));
  EXPECT_THROW_WITH(Values(embedding(FromVector<int32_t>(cpu_, {0, -1}, {2}))), InvalidArgument,
                    "index -1 at position 1 is out of range");
  EXPECT_THROW_WITH(Values(embedding(FromVector<int64_t>(cpu_, {3}, {1}))), InvalidArgument,
                    "index 3 at position 0 is out of range");
  EXPECT_THROW_WITH(nn::Embedding(0, 2), InvalidArgument, "vocabulary is 0");
}

TEST_F(SequenceLayers, EmbeddingsPaddingRowStartsAsZerosAndGetsNoGradient) {
  nn::Embedding embedding =
      Ready(nn::Embedding(3, 2, {.padding_index = -2, .initializer = nn::Constant(7)}));
  EXPECT_THAT(Values(embedding.weight().value()), ElementsAre(7, 7, 0, 0, 7, 7));
  embedding.weight().value().CopyFrom(Counting({3, 2}));
  const Record record;
  const NDArray rows = embedding(FromVector<int64_t>(cpu_, {1, 2, 1}, {3}));
  EXPECT_THAT(Values(rows), ElementsAre(2, 3, 4, 5, 2, 3));
  rows.Backward();
  EXPECT_THAT(Values(embedding.weight().grad()), ElementsAre(0, 0, 0, 0, 1, 1));
  EXPECT_THROW_WITH(nn::Embedding(3, 2, {.padding_index = 3}), InvalidArgument,
                    "padding_index is 3");
}

TEST_F(SequenceLayers, RecurrentKeysAndShapesArePyTorchs) {
  nn::Gru gru = Ready(nn::Gru(4, {.layers = 2, .bidirectional = true}));
  const Handles outputs = gru(Handles{Noise({6, 2, 5})});
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_EQ(outputs[0].shape(), Shape({6, 2, 8}));
  EXPECT_EQ(outputs[1].shape(), Shape({4, 2, 4}));
  EXPECT_THAT(KeysAndShapes(gru),
              ::testing::IsSupersetOf({"weight_ih_l0 [12, 5]", "weight_hh_l0_reverse [12, 4]",
                                       "weight_ih_l1_reverse [12, 8]", "bias_hh_l1 [12]"}));
  // The backward direction ends at the first position.
  ExpectAlike(Slice(outputs[1], 0, 3, 4), Slice(Slice(outputs[0], 0, 0, 1), 2, 4, 8));
}

TEST_F(SequenceLayers, ASequenceInPiecesHasTheResultAndGradientOfTheWhole) {
  nn::Lstm lstm = Ready(nn::Lstm(20, {.layers = 2}));
  const NDArray x = Noise({7, 7, 3});
  const Record record;
  const NDArray whole = Slice(lstm(x), 0, 5, 7);
  Mean(whole).Backward();
  const NDArray weight = lstm.Parameters()[1].parameter.value();
  const NDArray gradient = weight.grad().Clone();

  Handles carried = lstm(Handles{Slice(x, 0, 0, 5)});
  for (const int64_t end : {5, 7}) {  // The first of these pieces is empty.
    carried[0] = Slice(x, 0, 5, end);
    carried = lstm(carried);
  }
  ExpectAlike(carried[0], whole);
  Mean(carried[0]).Backward();
  ExpectAlike(weight.grad() * 1000, gradient * 1000);
}

TEST_F(SequenceLayers, EachReplayRunsEachSequenceAsIfItWereAlone) {
  nn::Lstm lstm = Ready(nn::Lstm(4, {.layers = 2, .bidirectional = true}));
  const NDArray x = Noise({5, 3, 2});
  const NDArray hidden = Noise({4, 3, 4});
  const NDArray cell = Noise({4, 3, 4});
  lstm(x);
  lstm.Hybridize();
  for (const std::vector<int32_t>& lengths : {std::vector{5, 1, 3}, std::vector{2, 4, 0}}) {
    const Handles all = lstm({x, hidden, cell, FromVector(cpu_, lengths, {3})});
    for (int row = 0; row < 3; ++row) {
      const auto own = [&](const NDArray& array) { return Slice(array, 1, row, row + 1); };
      const Handles alone = lstm({Slice(own(x), 0, 0, lengths[row]), own(hidden), own(cell)});
      ExpectAlike(Slice(own(all[0]), 0, 0, lengths[row]), alone[0]);
      EXPECT_THAT(Values(Slice(own(all[0]), 0, lengths[row], 5)), Each(0));
      ExpectAlike(own(all[1]), alone[1]);
      ExpectAlike(own(all[2]), alone[2]);
    }
  }
  EXPECT_THROW_WITH(Values(lstm({x, hidden, cell, FromVector<int32_t>(cpu_, {1, 1, 6}, {3})})[1]),
                    InvalidArgument, "sequence 2 has length 6");
}

TEST(SequencesWithLengths, AreCutAlongTimeToFitABudget) {
  const auto gradient = [](size_t budget) {
    Runtime runtime({.memory_budget = budget});
    const Device cpu = runtime.cpu();
    nn::Gru gru(8);
    gru.Initialize(cpu);
    auto step = Capture(
        [&](const NDArray& x, const NDArray& lengths) {
          const Record record;
          const NDArray loss = Sum(gru({x, lengths}).front());
          loss.Backward();
          return loss;
        },
        {.fit = true});
    step(RandomNormal(cpu, {128, 32, 1}), RandomInt(cpu, {32}, 0, 129));
    EXPECT_EQ(step.GraphText().find("along time") != std::string::npos, budget > 0);
    return Values(gru.Parameters()[1].parameter.grad());
  };
  EXPECT_EQ(gradient(size_t{900} << 10), gradient(0));
}

TEST_F(SequenceLayers, RecurrentLayersNameWhatIsWrong) {
  nn::Lstm lstm = Ready(nn::Lstm(4));
  EXPECT_THROW_WITH(lstm(Noise({2, 9})), InvalidArgument, "must be [steps, batch, features]");
  const NDArray x = Noise({3, 2, 5});
  const NDArray state = Noise({2, 4});
  EXPECT_THROW_WITH(lstm(Handles({x, state})), InvalidArgument, "{x, hidden, cell}");
  EXPECT_THROW_WITH(lstm(Handles({x, state, state})), InvalidArgument, "must be float32 [1, 2, 4]");
  EXPECT_THROW_WITH(lstm(Handles({x, RandomInt(cpu_, {3}, 0, 3)})), InvalidArgument,
                    "the lengths are int64 [3], but must be int64 or int32 [2]");
  lstm(x);
  EXPECT_THROW_WITH(lstm(Noise({3, 2, 6})), InvalidArgument, "the input has 6 features");
  EXPECT_THROW_WITH(nn::Gru(4, {.layers = 0}), InvalidArgument, "layers is 0");
}

TEST_F(SequenceLayers, AHugeBiasOnEveryKeyLeavesEqualWeights) { CheckHugeAttentionBias(cpu_); }

TEST_F(SequenceLayers, SelfAttentionIsCrossAttentionToItself) {
  nn::MultiHeadAttention attention = Ready(nn::MultiHeadAttention(6, 2));
  const NDArray x = Noise({2, 5, 6});
  ExpectAlike(attention(Handles{x, x}).front(), attention(x));
  ExpectAlike(attention(Handles{x, x, x}).front(), attention(x));
  EXPECT_THAT(KeysAndShapes(attention), ElementsAre("in_proj_weight [18, 6]", "in_proj_bias [18]",
                                                    "out_proj.weight [6, 6]", "out_proj.bias [6]"));
  EXPECT_THROW_WITH(attention(Noise({2, 5, 4})), InvalidArgument, "[batch, length, 6]");
  EXPECT_THROW_WITH(nn::MultiHeadAttention(6, 4), InvalidArgument, "does not divide into 4 heads");
}

TEST_F(SequenceLayers, MaskedPositionsChangeNothingBeforeThem) {
  const NDArray x = Noise({1, 4, 6});
  const NDArray front = Slice(x, 1, 0, 3);
  nn::TransformerLayer causal =
      Ready(nn::TransformerLayer(6, 3, {.feedforward = 8, .norm_first = true, .causal = true}));
  ExpectAlike(Slice(causal(x), 1, 0, 3), causal(front));

  nn::TransformerLayer layer = Ready(nn::TransformerLayer(6, 3, {.feedforward = 8}));
  const NDArray padding = FromVector<bool>(cpu_, {false, false, false, true}, {1, 4});
  ExpectAlike(Slice(layer(Handles{x, padding}).front(), 1, 0, 3), layer(front));
  EXPECT_THAT(Values(Slice(layer(x), 1, 0, 3)),
              Not(Pointwise(FloatNear(1e-3), Values(layer(front)))));
  EXPECT_THROW_WITH(layer(Handles({x, Zeros(cpu_, {1, 4})})), InvalidArgument, "bool padding");
}

TEST_F(SequenceLayers, AMaskOrABiasCanStandForCausality) {
  nn::TransformerLayer causal = Ready(
      nn::TransformerLayer(6, 3, {.feedforward = 8, .causal = true, .scale = 2, .key_heads = 1}));
  nn::TransformerLayer layer =
      Ready(nn::TransformerLayer(6, 3, {.feedforward = 8, .scale = 2, .key_heads = 1}));
  const NDArray x = Noise({2, 4, 6});
  const NDArray padding = Noise({2, 4}) > 0.5;
  const NDArray expected = causal({x, padding}).front();
  layer.CopyFrom(causal);
  const NDArray later = Counting({1, 1, 1, 4}) > Counting({4, 1});
  ExpectAlike(layer({x, later, padding}).front(), expected);
  ExpectAlike(layer({x, padding, Where(later, -INFINITY, Zeros(cpu_, {}))}).front(), expected);
  EXPECT_THROW_WITH(layer(Handles({x, later, later})), InvalidArgument, "a mask or a bias");
}

TEST_F(SequenceLayers, QueriesAlignedAtTheEndGetTheLastRowsOfSelfAttention) {
  nn::MultiHeadAttention attention =
      Ready(nn::MultiHeadAttention(8, 4, {.causal = true, .key_heads = 2, .align_end = true}));
  const NDArray x = Noise({2, 170, 8});
  ExpectAlike(attention({Slice(x, 1, 125, 170), x}).front(), Slice(attention(x), 1, 125, 170));
  EXPECT_THAT(KeysAndShapes(attention), ::testing::Contains("in_proj_weight [16, 8]"));
  EXPECT_THROW_WITH(nn::MultiHeadAttention(8, 4, {.key_heads = 3}), InvalidArgument,
                    "key_heads is 3");
}

// Each call allocates only its result and the totals of its softmax.
TEST_F(SequenceLayers, AttentionCopiesNoCacheViewOrMask) {
  const auto allocations = [&](const auto& call) {
    const uint64_t before = cpu_.memory().allocations;
    call();
    return cpu_.memory().allocations - before;
  };
  const NDArray query = Slice(Noise({2, 1, 24}), 2, 0, 8);
  const NDArray cache = Slice(Noise({2, 9, 8}), 1, 0, 5);
  EXPECT_EQ(allocations([&] {
              Attention(query, cache, cache, {.heads = 2, .causal = true, .align_end = true});
            }),
            2);

  const NDArray heads = Transpose(Noise({2, 5, 6, 3}), 1, 2);
  const AttentionOptions options{
      .mask = Transpose(Noise({5, 5}) > 0), .bias = Noise({4, 1, 5}), .head_axis = true};
  EXPECT_EQ(allocations([&] {
              const NDArray y = Attention(Slice(heads, 1, 0, 4), Slice(heads, 1, 4, 5),
                                          Slice(heads, 1, 5, 6), options);
              Reshape(Transpose(y, 1, 2), {2, 5, 12});
            }),
            2);
}

// The result is linear in the values, so its sum is their dot product with their gradient.
TEST_F(SequenceLayers, EachReplayDropsOtherWeightsAndItsGradientDropsTheSame) {
  const NDArray x = Noise({2, 141, 4});
  NDArray values = RandomUniform(cpu_, {2, 141, 4});
  values.AttachGrad();
  auto step = Capture([&](const NDArray& input) {
    const Record record;
    const NDArray total = Sum(Attention(input, input, values, {.heads = 2, .dropout = 0.5}));
    total.Backward();
    return total;
  });
  Floats totals;
  for (int i = 0; i < 3; ++i) {
    const float total = step(x).Item<float>();
    EXPECT_NEAR(total, Sum(values * values.grad()).Item<float>(), 1e-3);
    EXPECT_THAT(totals, Each(Not(FloatNear(total, 1e-2))));
    totals.push_back(total);
  }
}

}  // namespace
}  // namespace tally::testing
