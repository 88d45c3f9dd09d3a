#include "absl/strings/str_replace.h"
#include "tests/nn/keyed_block.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/test_data.h"

namespace tally::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// A parameter of zeros for each of `arrays`.
class WeightHolder : public nn::Block {
 public:
  explicit WeightHolder(const std::map<std::string, NDArray>& arrays) : Block("holder") {
    for (const auto& [key, array] : arrays) AddParameter(key, array.shape(), nn::Constant(0));
  }
};

void ExpectLoadsAs(const Device& device, const std::filesystem::path& file,
                   const std::map<std::string, NDArray>& expected) {
  WeightHolder holder(expected);
  holder.Initialize(device);
  holder.Load(file);
  for (const auto& [key, parameter] : holder.Parameters()) {
    EXPECT_EQ(Values(parameter.value()), Values(expected.at(key))) << key;
  }
}

class SavingTest : public RuntimeTest {
 protected:
  ScratchFolder folder_;
  const std::filesystem::path file_ = folder_.path() / "saved.safetensors";
};

TEST_F(SavingTest, WeightsLoadInPlaceAndKeepTheirNames) {
  nn::Sequential source = SmallMlp(cpu_);
  const NDArray x = Counting({2, 5});
  const Floats expected = Values(source(x));
  source.Save(file_);
  EXPECT_EQ(io::Load(cpu_, file_).at("2.weight").shape(), (Shape{3, 16}));

  Runtime runtime;
  nn::Sequential deferred = SmallMlp(runtime.cpu());
  deferred.Load(file_);
  EXPECT_EQ(Weights(deferred), Weights(source));
  EXPECT_THAT(Owners(runtime.profiler().AtPeak(runtime.cpu())),
              ::testing::Each(
                  ::testing::AnyOf(::testing::StartsWith("mlp:dense"), "file_buffer/workspace")));

  nn::Sequential hybridized = SmallMlp(cpu_);
  hybridized.Hybridize();
  EXPECT_NE(Values(hybridized(x)), expected);
  hybridized.Load(file_);
  EXPECT_EQ(Values(hybridized(x)), expected);
}

TEST_F(SavingTest, OtherFrameworksSpellingsAreUnderstood) {
  nn::Sequential net("net");
  net.Add("norm", nn::Dense(1));
  net.Initialize(cpu_);
  io::Save(file_, {{"arg:norm.gamma", Full(cpu_, {1, 2}, 0.5, DType::kFloat64)},
                   {"norm.beta", Vector({3})},
                   {"norm.num_batches_tracked", Full(cpu_, {}, 7, DType::kInt64)}});
  net.Load(file_);
  EXPECT_EQ(Weights(net), (Floats{0.5, 0.5, 3}));
}

TEST_F(SavingTest, MxnetsNamesForStatisticsAndRecurrentWeightsAreUnderstood) {
  const std::map<std::string, std::string> mxnet = {
      {"bn.running_mean", "aux:bn_moving_mean"}, {"bn.running_var", "aux:bn_moving_var"},
      {"rnn.weight_ih_l0", "rnn.l0_i2h_weight"}, {"rnn.weight_hh_l0", "rnn.l0_h2h_weight"},
      {"rnn.bias_ih_l0", "rnn.l0_i2h_bias"},     {"rnn.bias_hh_l0", "rnn.l0_h2h_bias"}};
  std::map<std::string, NDArray> ours;
  std::map<std::string, NDArray> theirs;
  for (const auto& [key, spelling] : mxnet) ours[key] = theirs[spelling] = RandomNormal(cpu_, {2});
  io::Save(file_, theirs);
  ExpectLoadsAs(cpu_, file_, ours);
}

TEST_F(SavingTest, ASpellingThatFitsTwoKeysIsNotGuessed) {
  const NDArray one = Vector({1});
  io::Save(file_, {{"a_b_c", one}, {"arg:a_b_c", one}});
  EXPECT_THROW_WITH(ExpectLoadsAs(cpu_, file_, {{"a.b_c", one}, {"a_b.c", one}}), IoError,
                    "a.b_c is missing");
}

TEST_F(SavingTest, FilesThatMxnetWroteLoadByTheirOwnKeys) {
  const std::filesystem::path folder = TestData() / "params";
  if (!exists(folder)) GTEST_SKIP() << folder << " is missing; set TALLY_TEST_DATA";
  for (const char* gluon : {"v2_gluon_sockeye.params", "npz_mxnet2_sockeye.params"}) {
    std::map<std::string, NDArray> ours;
    for (const auto& [key, array] : io::Load(cpu_, folder / gluon)) {
      ours[absl::StrReplaceAll(key, {{".gamma", ".weight"}, {".beta", ".bias"}})] = array;
    }
    ExpectLoadsAs(cpu_, folder / gluon, ours);
  }

  nn::Sequential net("net");
  net.Add("fc1", nn::Dense(1));
  net.Initialize(cpu_);
  net.Load(folder / "v1_module_tiny.params");
  const auto saved = io::Load(cpu_, folder / "v1_module_tiny.params");
  EXPECT_EQ(Values(net(Vector({3, 4}))),
            Values(Linear(Vector({3, 4}), saved.at("arg:fc1_weight"), saved.at("arg:fc1_bias"))));
}

TEST_F(SavingTest, AMismatchListsEveryKeyAndChangesNothing) {
  nn::Sequential net = SmallMlp(cpu_, 2);
  net(Zeros(cpu_, {1, 2}));
  const Floats before = Weights(net);
  io::Save(file_, {{"0.weight", Ones(cpu_, {2, 2})},
                   {"0.bias", Ones(cpu_, {5})},
                   {"2.bias", Full(cpu_, {3}, 1, DType::kInt32)},
                   {"stray", Ones(cpu_, {})}});
  EXPECT_THAT([&] { net.Load(file_); },
              ThrowsMessage<IoError>(AllOf(
                  HasSubstr("0.bias is [5], but must be [2]"), HasSubstr("2.weight is missing"),
                  HasSubstr("2.bias is int32"), HasSubstr("stray is not in"))));
  EXPECT_EQ(Weights(net), before);
}

TEST_F(SavingTest, ASharedParameterTakesOnlyValuesThatAgree) {
  constexpr char kConflict[] = "in and out are one shared parameter";
  const auto checkpoint = folder_.path() / "checkpoint";
  KeyedBlock tied(cpu_, {"in", "out"}, true);
  KeyedBlock untied(cpu_, {"in", "out"}, false, 2);
  const std::vector<std::function<void()>> ways = {
      [&] {
        untied.Save(file_);
        tied.Load(file_);
      },
      [&] {
        nn::Checkpoint(runtime_).Track("net", untied).Save(checkpoint);
        nn::Checkpoint(runtime_).Track("net", tied).Load(checkpoint);
      },
      [&] { tied.CopyFrom(untied); }};
  for (const auto& assign : ways) {
    tied.at.at("in").value().CopyFrom(Vector({1}));
    untied.at.at("out").value().CopyFrom(Vector({3}));
    EXPECT_THROW_WITH(assign(), Error, kConflict);
    EXPECT_EQ(Weights(tied), Floats{1});
    untied.at.at("out").value().CopyFrom(Vector({2}));
    assign();
    EXPECT_EQ(Weights(tied), Floats{2});
  }
}

TEST_F(SavingTest, CopyingIntoASharedParameterInATraceOrADryRun) {
  KeyedBlock tied(cpu_, {"in", "out"}, true);
  const auto copy_captured = [&](const KeyedBlock& source) {
    Capture([&] {
      tied.CopyFrom(source);
      return Ones(cpu_, {});
    })();
  };
  copy_captured(KeyedBlock(cpu_, {"in", "out"}, true, 2));
  EXPECT_EQ(Weights(tied), Floats{2});
  KeyedBlock untied(cpu_, {"in", "out"}, false, 5);
  const auto copy = Capture([&] { tied.CopyFrom(untied); });
  copy();
  EXPECT_EQ(Weights(tied), Floats{5});
  untied.at.at("out").value().CopyFrom(Vector({3}));
  EXPECT_THROW_WITH(copy(), InvalidArgument, "in and out are one shared parameter");

  Runtime dry({.dry_run = true});
  EXPECT_NO_THROW(KeyedBlock(dry.cpu(), {"in", "out"}, true)
                      .CopyFrom(KeyedBlock(dry.cpu(), {"in", "out"}, false)));
}

TEST_F(SavingTest, WeightsAreMarkedAsPyTorchsAndLoadFromShards) {
  KeyedBlock(cpu_, {"a"}, false, 2).Save(file_);
  EXPECT_EQ(io::LoadMetadata(file_).at("format"), "pt");
  KeyedBlock(cpu_, {"b"}, false, 3).Save(folder_.path() / "more");
  ExpectLoadsAs(
      cpu_, folder_.Write("index.json", R"({"weight_map":{"a":"saved.safetensors","b":"more"}})"),
      {{"a", Vector({2})}, {"b", Vector({3})}});
}

}  // namespace
}  // namespace tally::testing
