// Seeded random nets of odd sizes, for the tests of fitting a budget on any device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>

#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {

// The seed decides the family, the sizes, the loss and the optimizer.
class RandomNet : public nn::Block {
 public:
  enum Family { kDense, kTransformer, kRecurrent, kConvolutional, kFamilies };

  explicit RandomNet(int seed) : Block("net"), family_(seed % kFamilies), random_(seed) {
    if (family_ == kDense) AddDense();
    if (family_ == kTransformer) AddTransformer();
    if (family_ == kRecurrent) AddRecurrent();
    if (family_ == kConvolutional) AddConvolutional();
  }

  NDArray Input(const Device& device) const {
    return words_ != nullptr ? RandomInt(device, input_, 0, classes_)
                             : RandomNormal(device, input_);
  }
  NDArray Labels(const Device& device) const {
    return RandomInt(device, {words_ != nullptr ? input_.num_elements() : input_[0]}, 0, classes_);
  }

  NDArray Loss(const NDArray& x, const NDArray& labels) {
    const NDArray logits = (*this)(x);
    if (loss_ == 0) return MeanSquaredError(logits, OneHot(labels, classes_));
    if (loss_ == 1) return CrossEntropy(logits, labels, {.ignored_label = 1});
    if (loss_ == 2) return CrossEntropy(logits, labels) + 0.1 * Mean(logits * logits);
    return CrossEntropy(logits, labels);
  }

  std::unique_ptr<nn::Optimizer> MakeOptimizer(DType state_type = DType::kFloat32) {
    if (Pick(0, 1) == 0)
      return std::make_unique<nn::AdamW>(Parameters(), nn::AdamWOptions{.state_type = state_type});
    return std::make_unique<nn::Sgd>(Parameters(), nn::SgdOptions{0.05, 0.9});
  }

  int64_t Pick(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

 private:
  double Rate() { return 0.1 * static_cast<double>(Pick(0, 2)); }

  void AddDense() {
    input_ = {Pick(150, 400), width_};
    for (int64_t layer = Pick(2, 5); layer > 0; --layer) {
      nn::Dense& dense = body_.Add(
          nn::Dense(width_, {.activation = Pick(0, 1) == 0 ? nn::Act::kRelu : nn::Act::kGelu}));
      if (Pick(0, 4) == 0) dense.Freeze();
      if (Pick(0, 5) == 0) body_.Add(nn::BatchNorm());
      if (Pick(0, 2) == 0) body_.Add(nn::LayerNorm());
      body_.Add(nn::Dropout(Rate()));
    }
    runs_twice_ = Pick(0, 2) == 0;
  }

  void AddTransformer() {
    input_ = {Pick(1, 7), Pick(20, 50)};
    words_ = &AddChild("words", nn::Embedding(classes_, width_));
    for (int64_t layer = Pick(1, 3); layer > 0; --layer) {
      body_.Add(nn::TransformerLayer(width_, 2,
                                     {.feedforward = Pick(20, 40),
                                      .dropout = Rate(),
                                      .norm_first = Pick(0, 1) == 0,
                                      .causal = Pick(0, 1) == 0}));
    }
    is_tied_ = Pick(0, 1) == 0;
  }

  void AddRecurrent() {
    input_ = {Pick(30, 70), Pick(1, 7)};
    words_ = &AddChild("words", nn::Embedding(classes_, width_));
    const nn::RecurrentOptions options{static_cast<int>(Pick(1, 2)), Pick(0, 2) == 0, Rate()};
    Pick(0, 1) == 0 ? void(body_.Add(nn::Lstm(width_, options)))
                    : void(body_.Add(nn::Gru(width_, options)));
  }

  void AddConvolutional() {
    input_ = {Pick(3, 9), 3, Pick(8, 11), Pick(8, 11)};
    const int64_t channels = Pick(0, 1) == 0 ? 16 : 5;
    const bool normalizes = Pick(0, 1) == 0;
    for (int64_t layer = Pick(3, 6); layer > 0; --layer) {
      body_.Add(nn::Conv2d(channels, 3, {.padding = 1}));
      if (normalizes) body_.Add(nn::BatchNorm());
      body_.Add(nn::Activation(nn::Act::kRelu));
    }
    body_.Add(nn::MaxPool2d(2));
    body_.Add(nn::GlobalAvgPool());
  }

  NDArray Forward(const NDArray& input) override {
    NDArray x = body_(words_ != nullptr ? (*words_)(input) : input);
    if (runs_twice_) x = body_(x) + x;
    x = words_ != nullptr ? Reshape(x, {-1, x.shape()[-1]}) : Reshape(x, {x.shape()[0], -1});
    return is_tied_ ? Linear(x, words_->weight().value()) : head_(x);
  }

  const int family_;
  std::mt19937 random_;
  const int64_t width_ = 2 * Pick(3, 10);
  const int64_t classes_ = Pick(3, 60);
  const int64_t loss_ = Pick(0, 5);
  nn::Sequential& body_ = AddChild("body", nn::Sequential());
  nn::Dense& head_ = AddChild("head", nn::Dense(classes_));
  nn::Embedding* words_ = nullptr;
  Shape input_;
  bool runs_twice_ = false;
  bool is_tied_ = false;
};

struct FittedRun {
  Floats values;  // The losses, the weights and an inference. Empty in a dry run.
  MemoryStats memory;
  std::string text;
};

struct FittedRunOptions {
  size_t budget = 0;
  bool keep_gradients = true;
  bool dry_run = false;
  bool on_gpu = false;
  bool bad_label = false;            // In the last row of the second batch.
  DType autocast = DType::kFloat32;  // Adam's moments have this type too.
  std::function<std::unique_ptr<internal::Executor>()> executor;  // In place of two threads.
};

// Three training steps and an inference, or nothing if they do not fit.
inline std::optional<FittedRun> RunRandomNet(int seed, const FittedRunOptions& options) try {
  Runtime runtime({.threads = 2, .dry_run = options.dry_run, .gpu_blas_workspace = 1024},
                  {.executor = options.executor ? options.executor() : nullptr});
  const Device device = options.on_gpu ? runtime.gpu() : runtime.cpu();
  device.SetMemoryBudget(options.budget);
  const Autocast autocast(options.autocast);
  RandomNet net(seed);
  net.Initialize(device);
  const std::unique_ptr<nn::Optimizer> optimizer = net.MakeOptimizer(options.autocast);
  const bool clips = net.Pick(0, 2) == 0;
  const bool accumulates = net.Pick(0, 3) == 0;
  const CaptureOptions capture{.fit = true, .keep_gradients = options.keep_gradients};
  const auto step = Capture(
      [&](const NDArray& x, const NDArray& labels) {
        const Record record;
        if (accumulates) optimizer->ZeroGrad();
        const NDArray loss = net.Loss(x, labels);
        loss.Backward({.accumulate = accumulates});
        if (clips) nn::ClipGradNorm(net.Parameters(), 0.1);
        optimizer->Step();
        return loss;
      },
      capture);
  const auto infer = Capture([&](const NDArray& x) { return Max(net(x), 1); }, capture);

  FittedRun run;
  const auto keep = [&](const NDArray& array) {
    if (!options.dry_run) std::ranges::copy(Values(array), std::back_inserter(run.values));
  };
  for (int turn = 0; turn < 3; ++turn) {
    const NDArray x = net.Input(device);
    const NDArray labels = net.Labels(device);
    if (turn == 1 && options.bad_label) {
      Slice(labels, 0, labels.shape()[0] - 1, labels.shape()[0]) += 1000;
      EXPECT_THROW_WITH(Values(step(x, labels)), InvalidArgument,
                        internal::Message(" ", labels.shape()[0] - 1, " has label"));
      EXPECT_THROW(runtime.WaitAll(), InvalidArgument);
    } else {
      keep(step(x, labels));
    }
  }
  for (const auto& [key, parameter] : net.Parameters()) {
    if (parameter.has_value()) keep(parameter.value());
  }
  keep(infer(net.Input(device)));
  run.memory = device.memory();
  run.text = step.GraphText();
  return run;
} catch (const OutOfMemory&) {
  return std::nullopt;
}

}  // namespace tally::testing
