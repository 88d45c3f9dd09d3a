// Every call here is also made in parts, in each way that its operator offers.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/movement/gather_op.h"
#include "tally/ops/recurrent/recurrent_op.h"
#include "tests/ops/checks.h"
#include "tests/ops/table.h"
#include "tests/support/simd_targets.h"

namespace tally::testing {
namespace {

using internal::Backend;
using internal::CallPart;
using internal::KernelArgs;
using internal::Operator;
using internal::Split;
using internal::TensorSpec;
using internal::TensorView;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::ThrowsMessage;
using Views = std::vector<TensorView>;

std::vector<TensorSpec> SpecsOfViews(std::span<const TensorView> views) {
  return {views.begin(), views.end()};
}

Views CutViews(Views views, const std::vector<int>& axes, const CallPart& part) {
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] == Split::kWhole) continue;
    const TensorView whole = views[i];
    const int64_t offset = part.Offset(whole.shape[axes[i]]) * whole.strides[axes[i]];
    views[i] = {part.Of(whole, axes[i]),
                whole.As<std::byte>() + offset * internal::SizeOf(whole.dtype)};
  }
  return views;
}

// The sizes of the axes that are cut.
std::vector<int64_t> CutSizes(const Split& split, const Views& inputs, const Views& outputs) {
  std::vector<int64_t> sizes;
  const auto add = [&](const Views& views, const std::vector<int>& axes) {
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] != Split::kWhole) sizes.push_back(views[i].shape[axes[i]]);
    }
  };
  add(inputs, split.input_axes);
  add(outputs, split.output_axes);
  return sizes;
}

// Makes one call in other ways, into memory of its own.
class Rehearsal {
 public:
  Rehearsal(Backend& backend, const KernelArgs& args) : backend_(backend), args_(args) {}
  ~Rehearsal() {
    for (const std::span<std::byte> block : blocks_) backend_.Free(block.data(), block.size());
  }
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  // Returns the outputs, or none if a graph could not cut the call so.
  Views InParts(const Operator& op, const Split& split) {
    Views outputs;
    for (const TensorView& output : args_.outputs) {
      outputs.push_back(op.traits().updates_state ? CopyOf(output) : Poisoned(output));
    }
    const Views inputs(args_.inputs.begin(), args_.inputs.end());
    EXPECT_EQ(split.input_axes.size(), inputs.size());
    EXPECT_EQ(split.output_axes.size(), outputs.size());
    return Divide(op, split, inputs, outputs, kDepth) ? outputs : Views();
  }

  Views InTwoCalls(const Operator::TwoCalls& calls) {
    const Views inputs(args_.inputs.begin(), args_.inputs.end());
    const internal::Specs specs = calls.rows->Infer(SpecsOfViews(inputs));
    const Views rows = {Poisoned(specs.front())};
    const internal::Splits splits = calls.rows->SplitsOf(SpecsOfViews(inputs), specs);
    if (splits.empty() || !Divide(*calls.rows, splits.front(), inputs, rows, kDepth)) return {};
    Views outputs = {Poisoned(args_.outputs[0])};
    Launch(*calls.rest, rows, outputs);
    return outputs;
  }

 private:
  static constexpr int kDepth = 3;

  TensorView Poisoned(const TensorSpec& spec) {
    const size_t bytes = spec.ExtentBytes() + 1;
    blocks_.emplace_back(static_cast<std::byte*>(backend_.Allocate(bytes)), bytes);
    return {spec, std::memset(blocks_.back().data(), 0xff, bytes)};
  }

  TensorView CopyOf(const TensorView& dense) {
    const TensorView copy = Poisoned(dense);
    std::copy_n(dense.As<std::byte>(), dense.bytes(), copy.As<std::byte>());
    return copy;
  }

  void Launch(const Operator& op, const Views& inputs, const Views& outputs) {
    const std::vector<TensorSpec> specs = SpecsOfViews(inputs);
    const internal::Specs results = op.Infer(specs);
    for (size_t i = 0; i < outputs.size(); ++i) ASSERT_EQ(results[i].shape, outputs[i].shape);
    const size_t bytes = op.CpuWorkspaceBytes(specs);
    const TensorView workspace =
        Poisoned(TensorSpec::RowMajor(DType::kUInt8, {static_cast<int64_t>(bytes)}));
    backend_.Launch(op, {.inputs = inputs,
                         .outputs = outputs,
                         .workspace = {workspace.As<std::byte>(), bytes},
                         .step = args_.step,
                         .label = args_.label});
  }

  // Runs two uneven parts, each of which may be divided again. Returns false if there are none.
  bool Divide(const Operator& op, const Split& split, const Views& inputs, const Views& outputs,
              int depth) {
    const std::vector<int64_t> sizes = CutSizes(split, inputs, outputs);
    const int64_t units = std::reduce(sizes.begin(), sizes.end(), int64_t{0},
                                      [](int64_t a, int64_t b) { return std::gcd(a, b); });
    if (depth == 0 || sizes.front() == 0) return false;
    const int64_t least = internal::DivideUp(split.least_length, sizes.front() / units);
    const int64_t cut = std::max(least, depth == 1 ? 0 : units * 2 / 5);
    if (units - cut < least) return false;

    const std::vector<TensorSpec> input_specs = SpecsOfViews(inputs);
    const std::vector<TensorSpec> output_specs = SpecsOfViews(outputs);
    const CallPart low{split, input_specs, output_specs, 0, cut, units};
    const CallPart high{split, input_specs, output_specs, cut, units, units};
    if (!Takes(op, inputs, outputs, low) || !Takes(op, inputs, outputs, high)) return false;

    const bool ascends = split.order != Split::Order::kDescending;
    RunPart(op, inputs, outputs, ascends ? low : high, depth);
    Views later = inputs;
    if (split.sum != Split::kNoSum) {
      later.resize(split.sum + 1);
      later[split.sum] = outputs[0];
    }
    for (const auto& [input, output] : split.carries) later[input] = CopyOf(outputs[output]);
    RunPart(op, later, outputs, ascends ? high : low, depth);
    return true;
  }

  static bool Takes(const Operator& op, const Views& inputs, const Views& outputs,
                    const CallPart& part) {
    int input = 0;
    return std::ranges::all_of(CutViews(outputs, part.split.output_axes, part),
                               &TensorSpec::IsDense) &&
           std::ranges::all_of(
               CutViews(inputs, part.split.input_axes, part),
               [&](const TensorView& view) { return op.AcceptsLayout(input++, view); });
  }

  void RunPart(const Operator& whole, const Views& all_inputs, const Views& all_outputs,
               const CallPart& part, int depth) {
    const std::shared_ptr<const Operator> own = whole.ForPart(part);
    const Operator& op = own ? *own : whole;
    const Views inputs = CutViews(all_inputs, part.split.input_axes, part);
    const Views outputs = CutViews(all_outputs, part.split.output_axes, part);
    if (!Divide(op, part.split, inputs, outputs, depth - 1)) Launch(op, inputs, outputs);
  }

  Backend& backend_;
  const KernelArgs& args_;
  std::vector<std::span<std::byte>> blocks_;
};

// Of two NaNs, a sum or a product keeps the one that the compiler has put first, so a NaN's sign is
// left out. Poison differs from every computed NaN in its other bits.
bool HaveSameBits(const TensorView& a, const TensorView& b) {
  if (std::memcmp(a.data, b.data, b.bytes()) == 0) return true;
  return internal::IsFloating(b.dtype) && internal::VisitFloating(b.dtype, [&]<typename T>() {
           const auto bits = [](T value) {
             return std::bit_cast<std::array<std::byte, sizeof(T)>>(
                 std::isnan(value) ? std::abs(value) : value);
           };
           return std::ranges::equal(std::span(a.As<T>(), b.size()), std::span(b.As<T>(), b.size()),
                                     {}, bits, bits);
         });
}

struct Notes {
  std::set<std::string> cut;  // The operators that have run in parts.
  std::set<Split::Order> orders_of_sums;
};

// Rehearses each call before it makes it, which may overwrite an input, and compares the results.
class SplittingBackend final : public Backend {
 public:
  SplittingBackend(std::unique_ptr<Backend> inner, Notes& notes)
      : inner_(std::move(inner)), notes_(notes) {}

  void Launch(const internal::Kernel& kernel, const KernelArgs& args) override {
    const auto& op = static_cast<const Operator&>(kernel);
    const std::vector<TensorSpec> inputs = SpecsOfViews(args.inputs);
    Rehearsal rehearsal(*inner_, args);
    std::vector<Views> results;
    if (std::ranges::all_of(args.outputs, &TensorSpec::IsDense)) {
      for (const Split& split : op.SplitsOf(inputs, SpecsOfViews(args.outputs))) {
        results.push_back(rehearsal.InParts(op, split));
        if (split.sum != Split::kNoSum) notes_.orders_of_sums.insert(split.order);
      }
    }
    if (const auto calls = op.AsTwoCalls(inputs)) results.push_back(rehearsal.InTwoCalls(*calls));
    inner_->Launch(kernel, args);
    for (size_t way = 0; way < results.size(); ++way) {
      for (size_t i = 0; i < results[way].size(); ++i) {
        const TensorView& whole = args.outputs[i];
        if (whole.size() == 0) continue;
        notes_.cut.emplace(op.name());
        EXPECT_TRUE(HaveSameBits(results[way][i], whole))
            << op.name() << ", way " << way << ", output " << i << " of " << whole.shape;
      }
    }
  }

  size_t alignment() const override { return inner_->alignment(); }
  void* Allocate(size_t bytes) override { return inner_->Allocate(bytes); }
  void Free(void* data, size_t bytes) noexcept override { inner_->Free(data, bytes); }
  void Upload(void* device, const void* host, size_t bytes) override {
    inner_->Upload(device, host, bytes);
  }
  void Download(void* host, const void* device, size_t bytes) override {
    inner_->Download(host, device, bytes);
  }

 private:
  std::unique_ptr<Backend> inner_;
  Notes& notes_;
};

struct Splitting : Notes {
  NDArray Leaf(const Shape& shape) const {
    NDArray leaf = RandomUniform(cpu, shape, -1, 1);
    leaf.AttachGrad();
    return leaf;
  }

  void Differentiate(const NDArray& result) {
    result.Backward(RandomNormal(cpu, result.shape()));
    runtime.WaitAll();
  }

  Runtime runtime{{.threads = 1},
                  {.executor = internal::MakeSerialExecutor(),
                   .wrap_backend = [this](std::unique_ptr<Backend> inner) {
                     return std::make_unique<SplittingBackend>(std::move(inner), *this);
                   }}};
  Device cpu = runtime.cpu();
};

TEST(Splits, GiveTheBitsOfEveryRowOfTheTable) {
  Splitting splitting;
  Runtime plain({.threads = 1});
  ForEachCase([&](const Case& row) {
    CheckLayouts(splitting.cpu, row);
    CheckAgainst(splitting.cpu, plain.cpu(), row, 23, /*exact=*/true);
  });
  // clang-format off
  EXPECT_THAT(splitting.cut, IsSupersetOf({
      "add", "argmax", "attention", "attention_gradient", "average_pool", "average_pool_gradient",
      "batch_norm", "batch_norm_gradient", "compare", "convolution", "convolution_input_gradient",
      "copy", "cross_entropy", "cross_entropy_gradient", "dense", "dropout", "fill", "gather",
      "gather_gradient", "join", "layer_norm", "layer_norm_gradient", "layer_norm_weight_gradient",
      "log_softmax", "log_softmax_gradient", "matmul", "max", "max_pool", "max_pool_gradient",
      "mean", "mean_squared_error_gradient", "one_hot", "recurrent", "recurrent_gradient",
      "row_sum", "softmax", "softmax_gradient", "sum", "upsample", "where"}));
  // clang-format on
}

TEST(Splits, NameABadIndexAsTheWholeCallDoes) {
  for (const Refusal& row : WholeTable().refusals) {
    SCOPED_TRACE(row.message);
    if (row.by_kernel) CheckRefusal(Splitting().cpu, row);
  }
  const Splitting splitting;
  const NDArray indices = FromVector<int64_t>(splitting.cpu, {0, 1, 2, 0, 1, 7, 2}, {7});
  const auto expect = [](const NDArray& result, const char* message) {
    EXPECT_THAT([&] { result.ToVector<float>(); },
                ThrowsMessage<InvalidArgument>(HasSubstr(message)));
  };
  const NDArray x = Ones(splitting.cpu, {7, 3});
  expect(Gather(x, 0, indices), "at position 5 is out of range for axis 0 of shape [7, 3]");
  expect(Gather(x, 1, indices), "at position 5 is out of range for axis 1 of shape [7, 3]");
  expect(Apply(internal::GatherGradientOp({4, 3}, 0), {}, x, indices), "at position 5");
  expect(OneHot(indices, 3), "position 5 has label 7");
  expect(CrossEntropy(x, indices), "row 5 has label 7");
}

// At sizes where a part by itself would choose another method than the whole call.
class SplitsOnTarget : public EachSimdTarget, protected Splitting {
 protected:
  const Record record_;
};

TEST_P(SplitsOnTarget, OfProducts) {
  for (const Shape& size : {Shape{37, 300, 67}, {9, 4203, 19}, {301, 70, 1}, {53, 140, 3}}) {
    Differentiate(Linear(Leaf({size[0], size[1]}), Leaf({size[2], size[1]}), Leaf({size[2]})));
    Differentiate(MatMul(Leaf({size[0], size[1]}), Transpose(Leaf({size[2], size[1]}))));
  }
  EXPECT_THAT(cut, IsSupersetOf({"dense", "matmul", "row_sum"}));
}

TEST_P(SplitsOnTarget, OfLongSums) {
  // Float64 terms of many sizes show any change in their order.
  const NDArray x = Exp(Cast(RandomNormal(cpu, {5, 3001, 40}), DType::kFloat64));
  Sum(Reshape(x, {5, -1}), 1);
  Mean(x, 1);
  Sum(Reshape(x, {3001, 200}), 0);
  CrossEntropy(Reshape(Slice(x, 0, 0, 1), {-1, 40}), RandomInt(cpu, {3001}, 0, 40));
  runtime.WaitAll();
  EXPECT_THAT(cut, IsSupersetOf({"sum", "mean", "cross_entropy"}));
}

TEST_P(SplitsOnTarget, OfConvolutions) {
  const auto convolve = [&](const Shape& x, const Shape& weight, ConvolutionOptions options) {
    cut.clear();
    const NDArray images = x.rank() == 4 ? Permute(Leaf({x[0], x[2], x[3], x[1]}), {0, 3, 1, 2})
                                         : Transpose(Leaf({x[0], x[2], x[1]}), 1, 2);
    const NDArray y = Convolve(images, Leaf(weight), Leaf({weight[0]}), options);
    y.Backward(y.Detach());  // With channels last.
    runtime.WaitAll();
    return cut.count("convolution") + cut.count("convolution_input_gradient");
  };
  // Winograd's method: an image alone has too few tiles for it in the first.
  EXPECT_EQ(convolve({7, 16, 5, 5}, {32, 16, 3, 3}, {.padding = 1}), 2);
  EXPECT_EQ(convolve({5, 13, 17, 12}, {19, 13, 3, 3}, {}), 2);
  // An image alone would have small tiles in the first, and transform them first in the second.
  EXPECT_EQ(convolve({5, 12, 8, 8}, {12, 12, 3, 3}, {.padding = 1}), 2);
  EXPECT_EQ(convolve({7, 12, 13, 14}, {97, 12, 3, 3}, {.padding = 1}), 2);
  // The direct kernels: an image alone would suit oneDNN, or have its row cut elsewhere.
  EXPECT_EQ(convolve({3, 16, 18, 18}, {16, 16, 3, 3}, {.stride = 2}), 2);
  EXPECT_EQ(convolve({7, 5, 701}, {40, 5, 41}, {.padding = 3}), 2);
  EXPECT_EQ(convolve({5, 24, 9, 11}, {3, 24, 5, 5}, {.padding = 2}), 2);
  // oneDNN makes no promise.
  EXPECT_EQ(convolve({8, 16, 9, 9}, {16, 16, 1, 1}, {}), 0);
}

TEST_P(SplitsOnTarget, OfSequences) {
  for (const internal::Cell cell : {internal::Cell::kLstm, internal::Cell::kGru}) {
    const int64_t width = GateCount(cell) * int64_t{37};
    const internal::RecurrentWeights weights = {Leaf({width, 5}), Leaf({width, 37}), Leaf({width}),
                                                Leaf({width})};
    for (const int64_t batch : {1, 7}) {
      for (const bool reverse : {false, true}) {
        orders_of_sums.clear();
        Differentiate(Recur(cell, Leaf({19, batch, 5}), weights, {}, reverse).front());
        // Every sum follows the backward pass through time.
        EXPECT_EQ(orders_of_sums,
                  std::set{reverse ? Split::Order::kAscending : Split::Order::kDescending});
      }
    }
  }
  Differentiate(SelfAttention(Leaf({5, 37, 48}), {.heads = 2, .causal = true, .dropout = 0.3}));
  EXPECT_THAT(cut, IsSupersetOf({"recurrent", "recurrent_gradient", "attention_gradient"}));
}

INSTANTIATE_TEST_SUITE_P(Simd, SplitsOnTarget, SimdTargets(), SimdTargetName);

// Doubles its input, and notes the rows of each call.
struct CountedDoubling final : CustomOperator {
  CountedDoubling(CustomOperatorOptions options, int64_t& fewest_rows)
      : CustomOperator("doubling", options), fewest_rows(fewest_rows) {}

  void Run(const KernelArrays& arrays) const override {
    fewest_rows = std::min(fewest_rows, arrays.input_shape(0)[0]);
    std::ranges::transform(arrays.input<float>(0), arrays.output<float>(0).begin(),
                           [](float x) { return 2 * x; });
  }

  int64_t& fewest_rows;
};

TEST(Splits, OfACustomOperatorNeedItsWordAndOneNumberOfRows) {
  Splitting splitting;
  const auto fewest_rows = [&](CustomOperatorOptions options, int64_t rows_of_second) {
    int64_t fewest = 9;
    ApplyOperator(CountedDoubling(options, fewest),
                  {RandomNormal(splitting.cpu, {9, 2}), Ones(splitting.cpu, {rows_of_second})});
    splitting.runtime.WaitAll();
    return fewest;
  };
  EXPECT_EQ(fewest_rows({.independent_rows = true}, 9), 1);
  EXPECT_EQ(fewest_rows({.independent_rows = true}, 18), 9);
  EXPECT_EQ(fewest_rows({.repeatable = true}, 9), 9);
}

}  // namespace
}  // namespace tally::testing
