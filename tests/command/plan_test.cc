#include <tally/tally.h>

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "tests/command/run_command.h"
#include "tests/exported/pt2_files.h"

namespace tally::testing {
namespace {

using internal::Message;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int64_t kWidth = 64;
constexpr int64_t kClasses = 10;

// layers.0 and so on, which are equal, and head.
Pt2 DeepPt2(int layers) {
  Pt2 file;
  std::string x = "x";
  file.Input(x, {Pt2::kBatch, kWidth});
  for (int i = 0; i < layers; ++i) {
    const std::string layer = Message("layers.", i);
    file.Linear(layer, x, kWidth, kWidth);
    x = Message("h", i);
    file.Call(x, {Pt2::kBatch, kWidth}, "relu", {{"self", Pt2::Tensor(layer)}}, layer);
  }
  file.Linear("head", x, kWidth, kClasses).Output("head");
  return file;
}

class PlanCommand : public CommandTest {
 protected:
  struct Changes {
    CaptureOptions capture = {};
    bool gpu = false;
    bool sgd = false;
    std::string frozen = {};
  };

  // A user's own program, as the manual has it. Returns its peak.
  size_t Train(Runtime& runtime, int64_t batch, const Changes& changes) const {
    const Device device = changes.gpu ? runtime.gpu() : runtime.cpu();
    nn::ExportedModule net(model);
    if (!changes.frozen.empty()) net.Submodule(changes.frozen).Freeze();
    net.Initialize(device);
    nn::AdamW adamw(net.Parameters());
    nn::Sgd sgd(net.Parameters());
    const auto train = [&](const NDArray& x, const NDArray& labels) {
      const Record record;
      NDArray loss = CrossEntropy(net(x), labels);
      loss.Backward();
      changes.sgd ? sgd.Step() : adamw.Step();
      return loss;
    };
    const auto step = Capture(train, changes.capture);
    const NDArray x = Zeros(device, {batch, kWidth});
    const NDArray labels = Full(device, {batch}, 0, DType::kInt64);
    for (int i = 0; i < 3; ++i) step(x, labels);
    return device.memory().peak_bytes;
  }

  size_t PeakOf(int64_t batch, const Changes& changes, size_t budget = 0) const {
    Runtime runtime({.memory_budget = budget, .dry_run = true});
    return Train(runtime, batch, changes);
  }

  bool Fits(int64_t batch, size_t budget, bool fit) const try {
    return PeakOf(batch, {.capture = {.fit = fit}}, budget) <= budget;
  } catch (const OutOfMemory&) {
    return false;
  }

  // Its batch is at most 256, since the search for a fitted plan takes longer for more slices.
  // `changes` are further replacements in the text of its graph.
  std::filesystem::path Write(const char* name, const Pt2& file,
                              std::map<std::string, std::string> changes = {}) const {
    changes[R"("max_val":4096)"] = R"("max_val":256)";
    auto members = file.Members();
    absl::StrReplaceAll(changes, &members.at("model/models/model.json"));
    return WriteZip(folder.path() / name, members, ZIP_CM_STORE);
  }

  // A budget that any batch fits spares the search.
  json QuickPlan(const std::string& arguments) const {
    return JsonOf("plan --budget 1TiB " + arguments)["plan"];
  }

  const std::filesystem::path model = Write("net.pt2", DeepPt2(3));
};

TEST_F(PlanCommand, ThePeakIsThatOfARealRun) {
  const json plan = QuickPlan("net.pt2 --batch 48");
  Runtime runtime;
  EXPECT_EQ(plan["peak_bytes"], Train(runtime, 48, {}));
  size_t total = 0;
  for (const json& bytes : plan["bytes_by_role"]) total += bytes.get<size_t>();
  EXPECT_EQ(plan["peak_bytes"], total);
}

TEST_F(PlanCommand, PlansForAGpuWithoutOne) {
  const json plan = JsonOf("plan net.pt2 --batch 48 --device gpu --optimizer sgd")["plan"];
  EXPECT_EQ(plan["device"], "gpu0");
  EXPECT_EQ(plan["peak_bytes"], PeakOf(48, {.gpu = true, .sgd = true}));
  EXPECT_EQ(plan["budget_bytes"], size_t{16} << 30);
}

TEST_F(PlanCommand, EachLimitFitsAndTheNextDoesNot) {
  const size_t budget = 240'000;
  const json plan = JsonOf("plan net.pt2 --batch 32 --budget 0.24MB")["plan"];
  for (const bool fit : {false, true}) {
    const json& limits = plan[fit ? "with_fit" : "without_fit"];
    const size_t smallest = limits["smallest_budget_bytes"];
    EXPECT_TRUE(Fits(32, smallest, fit));
    EXPECT_FALSE(Fits(32, smallest - 1, fit));
    const int64_t largest = limits["largest_batch"];
    EXPECT_TRUE(Fits(largest, budget, fit));
    EXPECT_FALSE(Fits(largest + 1, budget, fit));
    EXPECT_EQ(limits["limited_by"], "budget");
  }
  EXPECT_GT(plan["with_fit"]["largest_batch"], plan["without_fit"]["largest_batch"]);
}

TEST_F(PlanCommand, TheFixedPartAndTheRestPredictAnotherBatch) {
  const json plan = QuickPlan("net.pt2 --batch 64");
  const double predicted =
      plan["fixed_bytes"].get<double>() + 4 * plan["growing_bytes"].get<double>();
  EXPECT_NEAR(predicted / static_cast<double>(PeakOf(256, {})), 1, 0.02);
}

TEST_F(PlanCommand, EachSavingIsWhatItsCodeGets) {
  const json profile = JsonOf("plan net.pt2 --batch 64 --budget 1TiB --html plan.html");
  const size_t budget = profile["plan"]["with_fit"]["smallest_budget_bytes"];
  const std::map<std::string, size_t> peaks = {
      {Message("SetMemoryBudget(", budget), PeakOf(64, {.capture = {.fit = true}}, budget)},
      {".keep_gradients = false", PeakOf(64, {.capture = {.keep_gradients = false}})},
      {"batch = 32", PeakOf(32, {})},
      {"nn::Sgd", PeakOf(64, {.sgd = true})},
      {"Submodule(\"layers.0\").Freeze", PeakOf(64, {.frozen = "layers.0"})}};
  const size_t peak = PeakOf(64, {});
  for (const auto& [code, lowered] : peaks) {
    const auto saving = std::ranges::find_if(profile["savings"], [&code = code](const json& one) {
      return one["code"].get<std::string>().find(code) != std::string::npos;
    });
    ASSERT_NE(saving, profile["savings"].end()) << code;
    EXPECT_EQ((*saving)["bytes"], peak - lowered) << code;
  }
  EXPECT_THAT(ContentsOf(folder.path() / "plan.html"),
              AllOf(HasSubstr("layers.0"), HasSubstr("not PyTorch")));
}

TEST_F(PlanCommand, TheTextMergesEqualLayersAndSaysWhatItAssumed) {
  EXPECT_THAT(Tally("plan net.pt2"),
              AllOf(ContainsRegex("layers.0-2 \\(3 equal\\) +- +48.8 KiB"), HasSubstr("head"),
                    HasSubstr("cross_entropy of output float32 [2, 10], by default"),
                    HasSubstr("2, axis 0 of x"), HasSubstr("what this machine has free"),
                    HasSubstr("caps the batch at 256"), HasSubstr("not PyTorch's")));
}

TEST_F(PlanCommand, FailsOnlyIfNoBatchFits) {
  EXPECT_THAT(Tally("plan net.pt2 --budget 100KiB", 1), HasSubstr("No batch fits 100 KiB"));
  EXPECT_THAT(Tally("plan net.pt2 --budget '0.21 MiB' --batch 256"),
              HasSubstr("256 does not fit 215 KiB, even with fit"));
}

TEST_F(PlanCommand, TheLossSuitsTheOutputUnlessItIsGiven) {
  Write("one.pt2", MlpPt2(3, 4, 1));
  EXPECT_EQ(QuickPlan("one.pt2")["loss"], "mse");
  EXPECT_EQ(QuickPlan("one.pt2 --loss Cross-Entropy")["loss"], "cross_entropy");
  for (const std::string loss : {"bce", "l1", "huber", "mean"})
    EXPECT_EQ(QuickPlan("one.pt2 --loss " + loss)["loss"], loss);
}

TEST_F(PlanCommand, EachOptimizerHasItsState) {
  Write("mlp.pt2", MlpPt2(64, 64, 64));
  for (const auto& [name, copies] :
       std::map<std::string, size_t>{{"sgd", 0}, {"momentum", 1}, {"rmsprop", 1}, {"adam", 2}}) {
    const json roles = QuickPlan("mlp.pt2 --optimizer " + name)["bytes_by_role"];
    EXPECT_EQ(roles.value("optimizer state", size_t{0}) / roles["parameter"].get<size_t>(), copies);
  }
}

TEST_F(PlanCommand, AxesWithOneSymbolMoveTogether) {
  // Until it is replaced, 7 stands for a dynamic length.
  Pt2 file;
  const Pt2::Sizes sizes = {Pt2::kBatch, 7, 1};
  file.Input("a", sizes).Input("b", sizes).Parameter("w", {1});
  file.Call("c", sizes, "mul", {{"self", Pt2::Tensor("a")}, {"other", Pt2::Tensor("w")}})
      .Call("d", sizes, "mul", {{"self", Pt2::Tensor("c")}, {"other", Pt2::Tensor("b")}})
      .Output("d");
  Write("other.pt2", file,
        {{R"(}}},{"as_int":7})",
          R"json(}}},{"as_expr":{"expr_str":"Symbol('s1')","hint":{"as_int":7}}})json"}});
  for (const std::string arguments : {"--shape 8x32x1", "--batch 8 --shape b=32x1"}) {
    const json inputs = QuickPlan(arguments + " other.pt2")["inputs"];
    EXPECT_EQ(inputs[0]["shape"], json({8, 32, 1}));
    EXPECT_EQ(inputs[1]["shape"], json({8, 32, 1}));
  }
  EXPECT_THAT(RefusalOf("plan other.pt2 --shape 8x32x1 --shape 8x16x1"),
              HasSubstr("axis 1 of b 16, but --shape 8x32x1 makes it 32"));
}

TEST_F(PlanCommand, ALengthWithASymbolOfItsOwnFollowsUnlessItIsGiven) {
  // Until they are replaced, 6 and 7 stand for two dynamic lengths with one example.
  Pt2 file;
  file.Input("a", {Pt2::kBatch, 7, 1}).Input("b", {Pt2::kBatch, 6, 1}).Parameter("w", {1});
  file.Call("c", {Pt2::kBatch, 7, 1}, "mul",
            {{"self", Pt2::Tensor("a")}, {"other", Pt2::Tensor("w")}})
      .Output("c");
  std::map<std::string, std::string> changes;
  for (const int size : {6, 7}) {
    changes["}}}," + Pt2::Int(size)] =
        Message(R"(}}},{"as_expr":{"expr_str":"s)", size, R"(","hint":)", Pt2::Int(7), "}}");
  }
  Write("other.pt2", file, changes);
  EXPECT_EQ(QuickPlan("other.pt2 --shape 8x32x1")["inputs"][1]["shape"], json({8, 32, 1}));
  EXPECT_EQ(QuickPlan("other.pt2 --shape 8x32x1 --shape 8x16x1")["inputs"][1]["shape"],
            json({8, 16, 1}));
}

TEST_F(PlanCommand, AFixedBatchGetsItsPlanAndAHint) {
  Write("other.pt2", DeepPt2(3),
        {{R"json({"as_expr":{"expr_str":"Symbol('s0')","hint":{"as_int":2}}})json", Pt2::Int(2)}});
  EXPECT_THAT(Tally("plan other.pt2 --batch 2"),
              AllOf(HasSubstr(Message("(", PeakOf(2, {}), " bytes)")), HasSubstr("dynamic_shapes"),
                    Not(HasSubstr("Take a batch"))));
  EXPECT_THAT(RefusalOf("plan other.pt2 --batch 8"),
              AllOf(HasSubstr("fixed batch of 2"), HasSubstr("dynamic_shapes")));
}

TEST_F(PlanCommand, RefusesWrongOptionsWithTheRemedy) {
  for (const auto& [arguments, words] :
       std::map<std::string, std::string>{{"--batch 0", "positive whole number"},
                                          {"--batch 5000", "allows at most 256"},
                                          {"--batch 4 --shape 8x64", "--batch 4 makes it 4"},
                                          {"--shape 8x32", "has fixed it at 64"},
                                          {"--shape 8x64x2", "does not suit x [any, 64]"},
                                          {"--shape 8xy", "such as 8x128"},
                                          {"--shape ids=8x64", "takes x [any, 64]"},
                                          {"--shape 64 --shape 64", "takes x [any, 64]"},
                                          {"--budget 2G", "such as 1.5GiB"},
                                          {"--budget 1.5", "such as 1.5GiB"},
                                          {"--budget 0", "must be positive"},
                                          {"--loss hinge", "cross_entropy, bce, mse"},
                                          {"--optimizer lion", "sgd, momentum"},
                                          {"--device tpu", "cpu or gpu"},
                                          {"--html net.pt2", "would replace net.pt2"}}) {
    EXPECT_THAT(RefusalOf("plan net.pt2 " + arguments), HasSubstr(words));
  }
}

TEST_F(PlanCommand, ItsJsonIsAProfile) {
  Write("deeper.pt2", DeepPt2(4));
  folder.Write("old.json", Tally("plan net.pt2 --json"));
  folder.Write("new.json", Tally("plan deeper.pt2 --json"));
  // The two nets are compared block by block, though their files give them other names.
  const json diff = JsonOf("diff old.json new.json", 1);
  EXPECT_EQ(diff["devices"][0]["old_bytes"], PeakOf(2, {}));
  EXPECT_EQ(diff["devices"][0]["blocks"][0]["name"], "deeper:layers:3");
  Tally("report old.json");
  EXPECT_THAT(ContentsOf(folder.path() / "old.html"), HasSubstr("nn::Sgd"));
}

}  // namespace
}  // namespace tally::testing
