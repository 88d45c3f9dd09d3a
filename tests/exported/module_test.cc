#include <cmath>

#include "absl/strings/str_replace.h"
#include "tests/exported/pt2_files.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::ThrowsMessage;

class ExportedTest : public RuntimeTest {
 protected:
  std::filesystem::path Written(const Pt2& file) const {
    return file.Write(folder_.path() / "net.pt2");
  }

  // The small MLP, with text replaced in each of its members.
  std::filesystem::path Altered(const std::string& from, const std::string& to) const {
    auto members = MlpPt2().Members();
    for (auto& [name, content] : members) content = absl::StrReplaceAll(content, {{from, to}});
    return WriteZip(folder_.path() / "net.pt2", members, ZIP_CM_DEFLATE);
  }

  // The result of a model that is one call of `op`, on `inputs` by name and further `arguments`.
  Floats Call(const std::string& op, const std::map<std::string, NDArray>& inputs,
              const Pt2::Sizes& result, Pt2::Arguments arguments = {}) {
    Pt2 file;
    std::vector<NDArray> arrays;
    for (const auto& [name, array] : inputs) {
      file.Input(name, Pt2::Sizes(array.shape().dims().begin(), array.shape().dims().end()));
      arguments.emplace_back(name, Pt2::Tensor(name));
      arrays.push_back(array);
    }
    nn::ExportedModule net(Written(file.Call("y", result, op, arguments).Output("y")));
    net.Initialize(cpu_);
    return Values(net(arrays).front());
  }

  Floats CallAlong(int dim, const std::string& op, const std::map<std::string, NDArray>& inputs,
                   const Pt2::Sizes& result) {
    return Call(op, inputs, result, {{"dim", Pt2::Int(dim)}});
  }

  ScratchFolder folder_;
};

// Returns the weights, unless the run is dry, and the peak.
std::pair<Floats, size_t> TrainExported(const std::filesystem::path& path,
                                        const RuntimeOptions& options,
                                        std::optional<CaptureOptions> capture) {
  Runtime runtime(options);
  const Device cpu = runtime.cpu();
  nn::ExportedModule net(path);
  net.Initialize(cpu);
  nn::Adam adam(net.Parameters());
  const auto step = [&](const NDArray& x, const NDArray& labels) {
    TrainStep(net, adam, x, labels);
  };
  const auto captured = Capture(step, capture.value_or(CaptureOptions()));
  for (const int64_t batch : {2048, 7, 2048}) {
    const NDArray x = RandomNormal(cpu, {batch, 3});
    const NDArray labels = RandomInt(cpu, {batch}, 0, 2);
    capture ? captured(x, labels) : step(x, labels);
  }
  return {options.dry_run ? Floats() : Weights(net), cpu.memory().peak_bytes};
}

TEST_F(ExportedTest, KeepsBFloat16BetweenItsCallsUnderAutocast) {
  nn::ExportedModule net(Written(MlpPt2(64, 64, 64)));
  net.Initialize(cpu_);
  const NDArray x = Full(cpu_, {32, 64}, 1, DType::kBFloat16);
  const Autocast autocast(DType::kBFloat16);
  net(x);
  const size_t before = ActualBytes(Live());
  const Record record;
  const NDArray y = net(x);
  EXPECT_EQ(y.dtype(), DType::kBFloat16);
  EXPECT_EQ(ActualBytes(Live()) - before, 2 * 32 * 64 * 2);
}

TEST_F(ExportedTest, ComputesLossesInFloat32UnderAutocast) {
  for (const char* loss : {"mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss",
                           "binary_cross_entropy_with_logits"}) {
    SCOPED_TRACE(loss);
    Pt2 file;
    file.Input("x", {3, 3})
        .Input("y", {3, 3})
        .Call(
            "losses", {3, 3}, loss,
            {{"self", Pt2::Tensor("x")}, {"target", Pt2::Tensor("y")}, {"reduction", Pt2::Int(0)}})
        .Output("losses");
    nn::ExportedModule net(Written(file));
    net.Initialize(cpu_);
    const NDArray x = Counting({3, 3});
    const NDArray y = Full(cpu_, {3, 3}, 255.0 / 256);  // Both are exact in bfloat16.
    const Floats expected = Values(net(std::vector{x, y}).front());
    const Autocast autocast(DType::kBFloat16);
    const std::vector narrow{Cast(x, DType::kBFloat16), Cast(y, DType::kBFloat16)};
    EXPECT_EQ(Values(net(narrow).front()), expected);
  }
}

TEST_F(ExportedTest, CosineSimilarityBroadcastsBeforeItTakesNorms) {
  const auto one = ::testing::FloatNear(1, 1e-6);
  const NDArray x = Reshape(Vector({3, 0, 4, 2}), {2, 2});
  EXPECT_THAT(CallAlong(1, "cosine_similarity", {{"x1", Unsqueeze(x, 0)}, {"x2", x}}, {1, 2}),
              ElementsAre(one, one));
  EXPECT_THAT(CallAlong(1, "cosine_similarity",
                        {{"x1", Ones(cpu_, {1, 1})}, {"x2", Ones(cpu_, {1, 4})}}, {1}),
              ElementsAre(one));
}

TEST_F(ExportedTest, WeightNormTakesNegativeAxesAsPyTorchDoes) {
  const NDArray v = Reshape(Vector({3, 4, 0, 12}), {2, 2});
  const auto normalized = [&](int dim, const NDArray& g) {
    return CallAlong(dim, "_weight_norm", {{"g", g}, {"v", v}}, {2, 2});
  };
  const auto near = ::testing::FloatNear(1e-5);
  EXPECT_THAT(normalized(-2, Reshape(Vector({10, 12}), {2, 1})),
              ::testing::Pointwise(near, Floats{6, 8, 0, 12}));
  EXPECT_THAT(normalized(-1, Full(cpu_, {}, 26)), ::testing::Pointwise(near, Floats{6, 8, 0, 24}));
}

TEST_F(ExportedTest, Expm1KeepsItsDigitsNearZero) {
  const Floats x = {1e-10F, -1e-10F, 3e-5F, 0, 1, -20, 80};
  const Floats found = Call("expm1", {{"self", FromVector(cpu_, x, {7})}}, {7});
  for (size_t i = 0; i < x.size(); ++i) {
    EXPECT_NEAR(found[i], std::expm1(x[i]), 1e-6 * std::abs(std::expm1(x[i]))) << x[i];
  }
}

// The float32 of 0.1 is a little more than a tenth.
TEST_F(ExportedTest, FloorDivisionDoesNotRoundUpFirst) {
  EXPECT_THAT(
      Call("floor_divide", {{"self", Vector({1, -1, 6})}, {"other", Vector({0.1F, 0.1F, 3})}}, {3}),
      ElementsAre(9, -10, 2));
}

TEST_F(ExportedTest, MakesItsConstantsAgainOnAnotherDevice) {
  Pt2 file;
  file.Input("x", {2})
      .Call("ones", {2}, "ones_like", {{"self", Pt2::Tensor("x")}})
      .Call("y", {2}, "add", {{"self", Pt2::Tensor("x")}, {"other", Pt2::Tensor("ones")}})
      .Output("y");
  nn::ExportedModule net(Written(file));
  Runtime other;
  for (const Device& device : {cpu_, other.cpu()}) {
    net.Initialize(device);
    EXPECT_THAT(Values(net(Ones(device, {2}))), ElementsAre(2, 2));
  }
}

TEST_F(ExportedTest, IsTheNetWrittenByHand) {
  nn::ExportedModule net(Written(MlpPt2()));
  net.Initialize(cpu_);
  net.Save(folder_.path() / "weights");
  nn::Sequential by_hand;
  by_hand.Add("body.0", nn::Dense(4, {.activation = nn::Act::kRelu}));
  by_hand.Add("head", nn::Dense(2));
  by_hand.Initialize(cpu_);
  by_hand.Load(folder_.path() / "weights");
  EXPECT_EQ(Weights(net).front(), -8.0F / 64);
  const NDArray x = Counting({5, 3}) - 7;
  EXPECT_EQ(Values(net(x)), Values(by_hand(x)));
}

TEST_F(ExportedTest, ReadsFrozenWeightsAsBFloat16AndNeverWidensThem) {
  Pt2 file;
  file.Input("x", {Pt2::kBatch, 3})
      .Linear("body", "x", 3, 1024)
      .Parameter("table", {1024, 1024})
      .Call("turned", {1024, 1024}, "t", {{"self", Pt2::Tensor("table")}})
      .Call("y", {Pt2::kBatch, 1024}, "mm",
            {{"self", Pt2::Tensor("body")}, {"mat2", Pt2::Tensor("turned")}})
      .Output("y");
  nn::ExportedModule net(Written(file));
  net.FreezeAs(DType::kBFloat16);
  net.Submodule("body").Unfreeze();
  net.Initialize(cpu_);
  EXPECT_LT(cpu_.memory().peak_bytes, 4 << 20);
  const NDArray x = Counting({2, 3});
  const Record record;
  const NDArray y = net(x);
  EXPECT_LT(cpu_.memory().live_bytes, 3 << 20);

  nn::ExportedModule wide(folder_.path() / "net.pt2");  // Its values are exact in bfloat16.
  wide.Initialize(cpu_);
  EXPECT_EQ(Values(y), Values(wide(x)));
  const Autocast autocast(DType::kBFloat16);
  EXPECT_EQ(net(x).dtype(), DType::kBFloat16);
}

TEST_F(ExportedTest, ComputesInFloat32WhereverABFloat16WeightStands) {
  Pt2 file;
  file.Input("x", {3, 3})
      .Parameter("w", {3, 3})
      .Call("view", {3, 3}, "t", {{"self", Pt2::Tensor("w")}})
      .Call("left", {3, 3}, "mm", {{"self", Pt2::Tensor("view")}, {"mat2", Pt2::Tensor("x")}})
      .Call("soft", {3, 3}, "softplus", {{"self", Pt2::Tensor("w")}})
      .Parameter("v", {3})
      .Call("row", {1, 3}, "unsqueeze", {{"self", Pt2::Tensor("v")}, {"dim", Pt2::Int(0)}})
      .Output("left")
      .Output("soft")
      .Output("row");
  const auto path = Written(file);
  const auto results = [&](DType stored) {
    nn::ExportedModule net(path);  // Its values are exact in bfloat16.
    net.FreezeAs(stored);
    net.Initialize(cpu_);
    std::vector<Floats> values;
    for (const NDArray& result : net(std::vector{Counting({3, 3}) / 7})) {
      EXPECT_EQ(result.dtype(), DType::kFloat32);
      values.push_back(Values(result));
    }
    return values;
  };
  EXPECT_EQ(results(DType::kBFloat16), results(DType::kFloat32));
}

TEST_F(ExportedTest, TrainsAlikeEagerCapturedFittedAndDry) {
  const auto path = Written(MlpPt2(3, 256));
  const auto [weights, peak] = TrainExported(path, {}, std::nullopt);
  EXPECT_EQ(TrainExported(path, {.dry_run = true}, std::nullopt).second, peak);
  EXPECT_EQ(TrainExported(path, {}, CaptureOptions{.check = true}).first, weights);
  EXPECT_EQ(TrainExported(path, {.memory_budget = peak / 4}, CaptureOptions{.fit = true}).first,
            weights);
}

TEST_F(ExportedTest, BooksUnderModulesAndPythonLines) {
  nn::ExportedModule net(Written(MlpPt2()));
  net.Initialize(cpu_);
  const Record record;
  const NDArray y = net(Zeros(cpu_, {2, 3}));
  std::vector<std::string> rows;
  for (const Allocation& row : Live())
    rows.push_back(row.scope + " " + row.name + " " + row.source);
  EXPECT_THAT(rows, IsSupersetOf({"net:body:0 weight net.py:1", "net:body relu net.py:2",
                                  "net:head bias net.py:3", "net:head linear net.py:3"}));
}

TEST_F(ExportedTest, IsAPartOfALargerNetAndFreezesByPath) {
  nn::Sequential whole("whole");
  auto& part = whole.Add("part", nn::ExportedModule(Written(MlpPt2())));
  part.Submodule("body").Freeze();
  whole.Initialize(cpu_);
  std::vector<std::string> trained;
  for (const auto& [key, parameter] : whole.Parameters()) {
    if (!parameter.frozen()) trained.push_back(key);
  }
  EXPECT_THAT(trained, ElementsAre("part.head.weight", "part.head.bias"));
  EXPECT_THAT(Owners(Live()), Contains("whole:part:head:weight/parameter"));
  EXPECT_THROW_WITH(part.Submodule("tail"), InvalidArgument, "no module 'tail'");
  EXPECT_THROW_WITH(part.Submodule("head")(Zeros(cpu_, {1, 4})), InvalidArgument, "whole model");
  part.Submodule("head").Recompute();
  EXPECT_THROW_WITH(whole(Zeros(cpu_, {1, 3})), InvalidArgument, "Recompute was called on head");
}

TEST_F(ExportedTest, WorksOutAConstantOnceForEachShape) {
  Pt2 file;
  file.Input("x", {Pt2::kBatch, 3})
      .Call("ones", {Pt2::kBatch, 3}, "ones_like", {{"self", Pt2::Tensor("x")}})
      .Call("ramp", {Pt2::kBatch, 3}, "cumsum",
            {{"self", Pt2::Tensor("ones")}, {"dim", Pt2::Int(0)}})
      .Call("y", {Pt2::kBatch, 3}, "add",
            {{"self", Pt2::Tensor("x")}, {"other", Pt2::Tensor("ramp")}})
      .Output("y")
      .Output("ramp");
  nn::ExportedModule net(Written(file));
  net.Initialize(cpu_);
  const NDArray x = Zeros(cpu_, {2, 3});
  net({x})[1] *= 5;
  const size_t before = cpu_.memory().allocations;
  const std::vector<NDArray> again = net({x});
  EXPECT_EQ(cpu_.memory().allocations - before, again.size());
  EXPECT_THAT(Values(again[0]), ElementsAre(1, 1, 1, 2, 2, 2));
  EXPECT_EQ(Values(net({Zeros(cpu_, {3, 3})})[0]).back(), 3);
}

TEST_F(ExportedTest, ACloneOfAnInputHasMemoryOfItsOwn) {
  nn::ExportedModule net(Written(
      Pt2().Input("x", {2}).Call("y", {2}, "clone", {{"self", Pt2::Tensor("x")}}).Output("y")));
  net.Initialize(cpu_);
  const NDArray x = Vector({1, 2});
  net(x) *= 5;
  EXPECT_THAT(Values(x), ElementsAre(1, 2));
}

TEST_F(ExportedTest, RefusesInputsThatTheExportDoesNotAllow) {
  nn::ExportedModule net(Written(MlpPt2()));
  net.Initialize(cpu_);
  EXPECT_THROW_WITH(net(Zeros(cpu_, {2, 5})), InvalidArgument, "axis 1 must be 3; export it");
  EXPECT_THROW_WITH(net(Zeros(cpu_, {5000, 3})), InvalidArgument, "from 0 to 4096");
  EXPECT_THROW_WITH(net(Zeros(cpu_, {3})), InvalidArgument, "must have 2 axes");
  EXPECT_THROW_WITH(net(Full(cpu_, {2, 3}, 0, DType::kInt64)), InvalidArgument, "Cast it first");
  EXPECT_THROW_WITH(net({Zeros(cpu_, {2, 3}), Zeros(cpu_, {2, 3})}), InvalidArgument,
                    "takes 1 arrays (x)");
}

TEST_F(ExportedTest, ListsAllThatItLacksAtOnce) {
  Pt2 file;
  file.Input("x", {2})
      .Call("a", {2}, "lgamma", {{"self", Pt2::Tensor("x")}}, "layers.0")
      .Call("b", {2}, "round", {{"self", Pt2::Tensor("a")}, {"decimals", Pt2::Int(2)}}, "layers.1")
      .Call("c", {3}, "exp", {{"self", Pt2::Tensor("b")}})
      .Call("unused", {2}, "digamma", {{"self", Pt2::Tensor("x")}})
      .Output("c");
  EXPECT_THAT(
      [&] { nn::ExportedModule{Written(file)}; },
      ThrowsMessage<IoError>(AllOf(
          HasSubstr("lgamma in layers.0 at net.py:1: Tally has no such operator"),
          HasSubstr("round in layers.1 at net.py:2: Tally lacks its option decimals"),
          HasSubstr("exp in the root module at net.py:3: it gives [2], but the file declares [3]"),
          ::testing::Not(HasSubstr("digamma")))));
}

TEST_F(ExportedTest, RefusesAnUnusedCallThatMayChangeAResult) {
  Pt2 file;
  file.Input("x", {2, 2})
      .Call("y", {2, 2}, "exp", {{"self", Pt2::Tensor("x")}})
      .Call("view", {2}, "diagonal", {{"self", Pt2::Tensor("y")}})
      .Call("zeroed", {2}, "zero_", {{"self", Pt2::Tensor("view")}})
      .Call("custom", {2}, "bump", {{"self", Pt2::Tensor("y")}})
      .Output("y");
  auto members = file.Members();
  absl::StrReplaceAll({{"aten.bump", "mine.bump"}, {"[" + Pt2::Tensor("custom") + "]", "[]"}},
                      &members.at("model/models/model.json"));
  EXPECT_THAT(
      [&] { nn::ExportedModule{WriteZip(folder_.path() / "net.pt2", members, ZIP_CM_STORE)}; },
      ThrowsMessage<IoError>(AllOf(HasSubstr("diagonal in"), HasSubstr("mine.bump"))));
}

TEST_F(ExportedTest, RefusesAFileThatIsNotSound) {
  const auto expect = [](const std::filesystem::path& path, const std::string& cause) {
    EXPECT_THAT([&] { nn::ExportedModule{path}; },
                ThrowsMessage<IoError>(AllOf(HasSubstr(path.string()), HasSubstr(cause))));
  };
  expect(Altered(R"("major":8)", R"("major":9)"), "major version 9");
  expect(Altered(R"("use_pickle":false)", R"("use_pickle":true)"), "is pickled");
  expect(Altered(Pt2::Int(3), Pt2::Int(3'000'000'000)), "but there are 48");
  expect(Altered(R"("storage_offset":{"as_int":0})", R"("storage_offset":{"as_int":1})"),
         "needs 52 bytes");
  expect(Altered("weight_0", "weight_9"), "has no data/weights/weight_9");
  expect(Altered(R"("arg":)" + Pt2::Tensor("h"), R"("arg":)" + Pt2::Tensor("head")),
         "before making it");
  expect(Altered(R"("nodes":[)", R"("nodes":)" + Repeated("[", 100'000)), "nested more than 256");
  expect(Altered(R"("nodes":[)", R"("nodes":[)" + Repeated(",", 4'000'000)), "than 4000000 values");
  expect(Altered(R"("nodes":[)", R"("nodes":[],"nodes":[)"), "the key \"nodes\" twice");
  expect(Altered(R"("nodes":[)", R"("nodes":[1,)"), "schema");
  expect(Altered(R"("dtype":7)", R"("dtype":9)"), "complex");
  const std::string whole = ContentsOf(Written(MlpPt2()));
  expect(folder_.Write("cut.pt2", whole.substr(0, whole.size() / 2)), "truncated");
  expect(WriteZip(folder_.path() / "old.pt", {{"old/data.pkl", "."}}, ZIP_CM_STORE),
         "torch.export.save");
}

TEST_F(ExportedTest, OnlyARealRunReadsTheWeightsAndNoticesTheirDamage) {
  std::string bytes = ContentsOf(Written(MlpPt2()));
  bytes[bytes.find(Packed(-8.0F / 64, -7.0F / 64))] ^= 1;
  const auto path = folder_.Write("damaged.pt2", bytes);
  Runtime dry({.dry_run = true});
  nn::ExportedModule(path).Initialize(dry.cpu());
  EXPECT_GT(dry.cpu().memory().peak_bytes, 0);
  EXPECT_THROW_WITH(nn::ExportedModule(path).Initialize(cpu_), IoError, "CRC");
}

}  // namespace
}  // namespace tally::testing
