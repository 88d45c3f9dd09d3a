// Operators against the samples of PyTorch's own tests, its OpInfos. op_info_calls.py restates each
// sample as a call here, or names what Tally lacks for it.

#include <iostream>
#include <nlohmann/json.hpp>

#include "tests/pytorch/pytorch_test.h"
#include "tests/support/close.h"

namespace tally::testing {
namespace {

struct TorchSample {
  // Undefined if the sample has none.
  NDArray operator[](const std::string& key) const {
    return arrays.contains(key) ? arrays.at(key) : NDArray();
  }

  template <typename T>
  T Get(const char* key) const {
    return options.at(key).get<T>();
  }
  template <typename T>
  std::optional<T> Find(const char* key) const {
    return options.contains(key) ? std::optional(Get<T>(key)) : std::nullopt;
  }
  int64_t Int(const char* key) const { return Get<int64_t>(key); }
  double Number(const char* key) const { return Get<double>(key); }
  std::vector<int64_t> Ints(const char* key) const { return Get<std::vector<int64_t>>(key); }
  Size2d Size(const char* key) const { return {Ints(key).front(), Ints(key).back()}; }

  int axis() const { return Get<int>("axis"); }
  Axes axes() const {
    const Axes axes = Get<std::vector<int>>("axes");
    return options.value("keep", false) ? KeepAxes(axes) : axes;
  }
  SortOrder order() const {
    return Get<bool>("descending") ? SortOrder::kDescending : SortOrder::kAscending;
  }

  // float32 has the tolerances of torch.testing.assert_close. Attention's scores reach the
  // hundreds, and their rounding takes more.
  ::testing::AssertionResult Agrees(const NDArray& actual, const NDArray& expected) const {
    if (expected.dtype() != DType::kFloat32) return IsCloseTo(actual, expected, 1e-10, 1e-10);
    const bool attention = Get<std::string>("function") == "Attention";
    return IsCloseTo(actual, expected, attention ? 2e-4 : 1e-5, 1.3e-6);
  }

  Device device;
  nlohmann::json options;
  std::map<std::string, NDArray> arrays = {};
};

NDArray PadSample(const TorchSample& s) {
  const std::map<std::string, PadMode> modes = {{"constant", PadMode::kConstant},
                                                {"reflect", PadMode::kReflect},
                                                {"replicate", PadMode::kReplicate},
                                                {"circular", PadMode::kCircular}};
  return Pad(s["x"], s.Ints("amounts"),
             {.mode = modes.at(s.Get<std::string>("mode")), .value = s.Number("value")});
}

NDArray ConvolveSample(const TorchSample& s, const NDArray& x) {
  const TransposedConvolutionOptions options = {.stride = s.Size("stride"),
                                                .padding = s.Size("padding"),
                                                .output_padding = s.Size("output_padding"),
                                                .dilation = s.Size("dilation"),
                                                .groups = s.Int("groups")};
  return s["bias"].defined() ? ConvolveTransposed(x, s["weight"], s["bias"], options)
                             : ConvolveTransposed(x, s["weight"], options);
}

NDArray CrossEntropySample(const TorchSample& s) {
  const std::map<std::string, Reduction> reductions = {
      {"none", Reduction::kNone}, {"mean", Reduction::kMean}, {"sum", Reduction::kSum}};
  return CrossEntropy(s["x"], s["labels"],
                      {.weights = s["weights"],
                       .ignored_label = s.Find<int64_t>("ignored"),
                       .reduction = reductions.at(s.Get<std::string>("reduction")),
                       .label_smoothing = s.Number("smoothing")});
}

// PyTorch broadcasts the queries along the batch.
NDArray AttentionSample(const TorchSample& s) {
  NDArray queries = s["x"];
  if (queries.shape().rank() < s["keys"].shape().rank())
    queries = BroadcastTo(queries, {s["keys"].shape()[0], -1, -1, -1});
  return Attention(queries, s["keys"], s["values"],
                   {.causal = s.Get<bool>("causal"), .bias = s["bias"], .head_axis = true});
}

std::vector<NDArray> CallOfSample(const TorchSample& s, const NDArray& x) {
  const auto f = s.Get<std::string>("function");
  if (f == "Sin") return {Sin(x)};
  if (f == "Cos") return {Cos(x)};
  if (f == "Erf") return {Erf(x)};
  if (f == "Log1p") return {Log1p(x)};
  if (f == "Floor") return {Floor(x)};
  if (f == "Round") return {Round(x)};
  if (f == "Sign") return {Sign(x)};
  if (f == "IsNan") return {IsNan(x)};
  if (f == "Softplus") return {Softplus(x, s.Number("beta"), s.Number("threshold"))};
  if (f == "Elu") return {Elu(x, s.Number("alpha"))};

  if (f == "ZerosLike") return {ZerosLike(x)};
  if (f == "Arange")
    return {
        Arange(s.device, s.Number("begin"), s.Number("end"), s.Number("step"), s["like"].dtype())};
  if (f == "Linspace")
    return {
        Linspace(s.device, s.Number("first"), s.Number("last"), s.Int("count"), s["like"].dtype())};
  if (f == "Multinomial")
    return {Multinomial(x, s.Int("count"),
                        s.Get<bool>("replacement") ? Replacement::kWith : Replacement::kWithout)};

  if (f == "Variance") return {Variance(x, s.axes(), s.Number("correction"))};
  if (f == "Std") return {Std(x, s.axes(), s.Number("correction"))};
  if (f == "CumSum") return {CumSum(x, s.axis())};
  if (f == "Sort" || f == "TopK") {
    const Sorted sorted =
        f == "Sort" ? Sort(x, s.axis(), s.order()) : TopK(x, s.Int("k"), s.axis(), s.order());
    return {sorted.values, sorted.indices};
  }

  if (f == "TakeAlongAxis") return {TakeAlongAxis(x, s.axis(), s["indices"])};
  if (f == "PutAlongAxis") return {PutAlongAxis(x, s.axis(), s["indices"], s["values"])};
  if (f == "AddAlongAxis") return {AddAlongAxis(x, s.axis(), s["indices"], s["values"])};
  if (f == "Pad") return {PadSample(s)};
  if (f == "Flip") return {Flip(x, s.axes())};
  if (f == "Repeat") return {Repeat(x, s.Ints("counts"))};
  if (f == "RepeatInterleave")
    return {s.options.contains("axis") ? RepeatInterleave(x, s.Int("count"), s.axis())
                                       : RepeatInterleave(Reshape(x, {-1}), s.Int("count"), 0)};
  if (f == "Tril") return {Tril(x, s.Int("diagonal"))};
  if (f == "Triu") return {Triu(x, s.Int("diagonal"))};

  if (f == "BroadcastTo") return {BroadcastTo(x, Shape(s.Ints("shape")))};
  if (f == "Squeeze") return {s.options.contains("axes") ? Squeeze(x, s.axes()) : Squeeze(x)};
  if (f == "Unsqueeze") return {Unsqueeze(x, s.axis())};
  if (f == "Split")
    return s.options.contains("size") ? Split(x, s.Int("size"), s.axis())
                                      : Split(x, s.Ints("sizes"), s.axis());
  if (f == "StridedSlice")
    return {StridedSlice(x, s.axis(), {s.Int("begin"), s.Find<int64_t>("end"), s.Int("step")})};

  if (f == "ConvolveTransposed") return {ConvolveSample(s, x)};
  if (f == "GroupNorm")
    return {ApplyGroupNorm(x, s.Int("groups"), s["weight"], s["bias"], s.Number("epsilon"))};
  if (f == "RmsNorm") return {ApplyRmsNorm(x, s["weight"], s.Find<double>("epsilon"))};
  if (f == "Resize")
    return {
        Resize(x, s.Size("size"),
               {.mode = s.Get<bool>("nearest") ? Interpolation::kNearest : Interpolation::kBilinear,
                .align_corners = s.Get<bool>("corners")})};
  if (f == "AdaptiveAveragePool") return {AdaptiveAveragePool(x, s.Size("size"))};
  if (f == "AdaptiveMaxPool") return {AdaptiveMaxPool(x, s.Size("size"))};
  if (f == "L1Loss") return {L1Loss(x, s["target"])};
  if (f == "CrossEntropy") return {CrossEntropySample(s)};
  if (f == "Attention") return {AttentionSample(s)};
  throw std::invalid_argument("no call for " + f);
}

void CompareWithSample(TorchSample sample) {
  std::vector<std::string> trained;
  for (auto& [key, array] : sample.arrays) {
    if (!sample["gradient of " + key].defined()) continue;
    array.AttachGrad();
    trained.push_back(key);
  }
  const Record record;
  const std::vector<NDArray> outputs =
      sample.options.value("unbatched", false)
          ? std::vector{Squeeze(CallOfSample(sample, Unsqueeze(sample["x"], 0)).front(), 0)}
          : CallOfSample(sample, sample["x"]);
  EXPECT_FALSE(sample["output " + std::to_string(outputs.size())].defined());

  std::vector<NDArray> products;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const NDArray& expected = sample.arrays.at("output " + std::to_string(i));
    if (sample.options.value("random", false)) {  // Only the shapes and the types can agree.
      EXPECT_TRUE(sample.Agrees(outputs[i] * 0, expected * 0));
      continue;
    }
    ASSERT_TRUE(sample.Agrees(outputs[i], expected)) << "output " << i;
    const NDArray probe = sample["probe " + std::to_string(i)];
    if (probe.defined()) products.push_back(Sum(outputs[i] * probe));
  }
  if (trained.empty()) return;
  Sum(Stack(products)).Backward();
  for (const std::string& key : trained)
    EXPECT_TRUE(sample.Agrees(sample[key].grad(), sample["gradient of " + key]))
        << "gradient of " << key;
}

// One test for all, because PyTorch takes seconds to start.
TEST_F(PyTorchTest, OperatorsAgreeOnTheSamplesOfTheirOpInfos) {
  const std::string left_out = RunPython("write_op_info_samples.py");
  ASSERT_FALSE(HasFailure());
  const auto samples = nlohmann::json::parse(ContentsOf(folder_.path() / "samples.json"));
  const auto arrays = io::Load(cpu_, folder_.path() / "samples.safetensors");
  ASSERT_FALSE(samples.empty());
  for (const auto& item : samples.items()) {
    SCOPED_TRACE(item.key() + ": " + item.value().dump());
    TorchSample sample = {cpu_, item.value()};
    for (const std::string& key : sample.Get<std::vector<std::string>>("arrays"))
      sample.arrays[key] = arrays.at(item.key() + "/" + key);
    EXPECT_NO_THROW(CompareWithSample(sample));
  }
  std::cout << "Ran " << samples.size() << " samples\n" << left_out;
}

}  // namespace
}  // namespace tally::testing
