#include "tests/pytorch/cases.h"

#include <span>
#include <utility>

namespace tally::testing {
namespace {

using TorchInputs = std::span<const NDArray>;

class FunctionBlock : public nn::Block {
 public:
  explicit FunctionBlock(NDArray (*function)(TorchInputs))
      : Block("function"), function_(function) {}

 private:
  std::vector<NDArray> ForwardMany(TorchInputs inputs) override { return {function_(inputs)}; }

  NDArray (*function_)(TorchInputs);
};

template <typename... Layers>
nn::Sequential Chain(Layers... layers) {
  nn::Sequential net;
  (net.Add(std::move(layers)), ...);
  return net;
}

// Adam would blow the rounding noise in a gradient of zero up to whole steps. So SGD takes the
// cases that have one: attention's key bias, and a bias before BatchNorm.
class TorchCaseList {
 public:
  explicit TorchCaseList(const Device& device) : device_(device) {
    AddDenseLayers();
    AddImageLayers();
    AddNorms();
    AddSequenceLayers();
    AddLosses();
  }

  std::vector<TorchCase> Take() { return std::move(cases_); }

 private:
  template <typename Layer>
  void Add(const char* name, const char* optimizer, Layer layer,
           const std::vector<NDArray>& inputs) {
    cases_.push_back(
        {name, optimizer, std::shared_ptr<nn::Block>(new Layer(std::move(layer))), inputs});
  }

  NDArray Normal(const Shape& shape) const { return RandomNormal(device_, shape); }
  NDArray Labels(const Shape& shape, int64_t classes) const {
    return RandomInt(device_, shape, 0, classes);
  }

  void AddDenseLayers() {
    using nn::Act;
    Add("dense", "adam", nn::Dense(5), {Normal({2, 3, 7})});
    Add("dense_without_bias", "adamw", nn::Dense(5, {.bias = false}), {Normal({3, 7})});
    Add("clipped_mlp", "clipped_sgd", Chain(nn::Dense(9), nn::Activation(Act::kTanh), nn::Dense(4)),
        {Normal({6, 7})});
    Add("relu", "sgd", nn::Activation(Act::kRelu), {Normal({5, 7})});
    Add("tanh", "adam", nn::Activation(Act::kTanh), {Normal({5, 7})});
    Add("sigmoid", "adamw", nn::Activation(Act::kSigmoid), {Normal({5, 7})});
    Add("gelu", "sgd", nn::Activation(Act::kGelu), {Normal({5, 7})});
    Add("gelu_tanh", "sgd", nn::Activation(Act::kGeluTanh), {Normal({5, 7})});
    Add("leaky_relu", "adam", nn::Activation(Act::kLeakyRelu), {Normal({5, 7})});
    Add("softmax", "sgd", FunctionBlock([](TorchInputs x) { return Softmax(x[0], 1); }),
        {Normal({2, 5, 3})});
    Add("log_softmax", "adam", FunctionBlock([](TorchInputs x) { return LogSoftmax(x[0]); }),
        {Normal({5, 7})});
  }

  void AddImageLayers() {
    const auto lines = [&] { return Normal({2, 4, 11}); };
    const auto images = [&] { return Normal({2, 4, 9, 8}); };
    Add("conv1d", "adam", nn::Conv1d(5, 3), {lines()});
    Add("conv1d_with_options", "sgd",
        nn::Conv1d(6, 3, {.stride = 2, .padding = 3, .bias = false, .dilation = 2, .groups = 2}),
        {lines()});
    Add("conv2d", "adamw", nn::Conv2d(5, 3, {.padding = 1}), {images()});
    Add("conv2d_with_options", "sgd",
        nn::Conv2d(6, {3, 2},
                   {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 3}, .groups = 2}),
        {images()});
    Add("conv2d_depthwise", "adam", nn::Conv2d(4, 3, {.bias = false, .groups = 4}), {images()});
    Add("conv_transpose1d", "rmsprop", nn::ConvTranspose1d(5, 3, {.stride = 2}), {lines()});
    Add("conv_transpose2d", "centered_rmsprop", nn::ConvTranspose2d(5, 2, {.stride = 2}),
        {images()});
    Add("conv_transpose2d_with_options", "sgd",
        nn::ConvTranspose2d(6, {3, 2},
                            {.stride = {2, 1},
                             .padding = {1, 2},
                             .output_padding = {1, 0},
                             .bias = false,
                             .dilation = {1, 3},
                             .groups = 2}),
        {images()});
    Add("max_pool1d", "sgd", nn::MaxPool1d(3, {.stride = 2, .padding = 1}), {lines()});
    Add("max_pool2d", "adam", nn::MaxPool2d(2), {images()});
    Add("max_pool2d_with_options", "sgd",
        nn::MaxPool2d({3, 2}, {.stride = Size2d(2, 1), .padding = 1}), {images()});
    Add("max_pool2d_dilated", "sgd", nn::MaxPool2d(2, {.dilation = 2, .ceil_mode = true}),
        {images()});
    Add("avg_pool2d_rounded_up", "sgd",
        nn::AvgPool2d(3, {.stride = 2, .padding = 1, .ceil_mode = true}), {images()});
    Add("avg_pool1d", "adam", nn::AvgPool1d(2), {lines()});
    Add("avg_pool2d", "sgd", nn::AvgPool2d(3, {.stride = 2, .padding = 1}), {images()});
    Add("avg_pool2d_without_padding", "adamw",
        nn::AvgPool2d(3, {.stride = 2, .padding = 1, .count_padding = false}), {images()});
    Add("adaptive_avg_pool1d", "sgd", nn::AdaptiveAvgPool1d(4), {lines()});
    Add("adaptive_avg_pool2d", "rmsprop", nn::AdaptiveAvgPool2d({4, 3}), {images()});
    Add("adaptive_max_pool1d", "sgd", nn::AdaptiveMaxPool1d(4), {lines()});
    Add("adaptive_max_pool2d", "sgd", nn::AdaptiveMaxPool2d({4, 3}), {images()});
    Add("global_avg_pool", "adam", nn::GlobalAvgPool(), {images()});
    Add("global_max_pool", "sgd", nn::GlobalMaxPool(), {images()});
    Add("upsample", "adamw", nn::Upsample({2, 3}), {images()});
    Add("bilinear_upsample", "sgd", nn::Upsample({2, 3}, {.mode = Interpolation::kBilinear}),
        {images()});
    Add("aligned_upsample", "adam",
        nn::Upsample(2, {.mode = Interpolation::kBilinear, .align_corners = true}), {images()});
    Add("cnn", "sgd",
        Chain(nn::Conv2d(6, 3), nn::BatchNorm(), nn::Activation(nn::Act::kRelu), nn::MaxPool2d(2),
              nn::Flatten(), nn::Dense(3)),
        {images()});
  }

  void AddNorms() {
    Add("batch_norm_of_rows", "adam", nn::BatchNorm(), {Normal({8, 5})});
    Add("batch_norm_of_lines", "sgd", nn::BatchNorm({.epsilon = 1e-2, .momentum = 0.3}),
        {Normal({3, 5, 4})});
    Add("batch_norm_of_images", "adamw", nn::BatchNorm(), {Normal({2, 5, 3, 4}) + 2});
    Add("group_norm", "centered_rmsprop", nn::GroupNorm(2, {.epsilon = 1e-2}),
        {Normal({2, 6, 3, 4}) + 2});
    Add("rms_norm", "rmsprop", nn::RmsNorm(), {Normal({2, 3, 9})});
    Add("rms_norm_of_two_axes", "sgd", nn::RmsNorm({.axes = 2, .epsilon = 1e-2}),
        {Normal({2, 3, 9})});
    Add("layer_norm", "adam", nn::LayerNorm(), {Normal({2, 3, 9})});
    Add("layer_norm_of_two_axes", "sgd", nn::LayerNorm({.axes = 2, .epsilon = 1e-2}),
        {Normal({2, 3, 9})});
  }

  void AddSequenceLayers() {
    const nn::RecurrentOptions deep = {.layers = 2, .bidirectional = true};
    Add("embedding", "adamw", nn::Embedding(7, 5), {Labels({3, 4}, 7)});
    Add("embedding_with_padding", "adam", nn::Embedding(3, 5, {.padding_index = 1}),
        {Labels({6, 4}, 3)});
    Add("lstm", "adam", nn::Lstm(6), {Normal({5, 3, 4})});
    Add("deep_lstm_with_state", "sgd", nn::Lstm(6, deep),
        {Normal({5, 3, 4}), Normal({4, 3, 6}), Normal({4, 3, 6})});
    Add("gru", "adamw", nn::Gru(6), {Normal({5, 3, 4})});
    Add("deep_gru_with_state", "sgd", nn::Gru(6, deep), {Normal({5, 3, 4}), Normal({4, 3, 6})});

    const auto tokens = [&] { return Normal({2, 4, 12}); };
    const NDArray padding =
        FromVector<bool>(device_, {false, true, false, false, false, false, true, true}, {2, 4});
    Add("self_attention", "sgd", nn::MultiHeadAttention(12, 3), {tokens()});
    Add("masked_attention", "sgd", nn::MultiHeadAttention(12, 3, {.causal = true}),
        {tokens(), padding});
    Add("cross_attention", "clipped_sgd", nn::MultiHeadAttention(12, 2),
        {Normal({2, 3, 12}), tokens(), tokens(), padding});
    Add("transformer", "sgd", nn::TransformerLayer(12, 3, {.feedforward = 20, .dropout = 0}),
        {tokens()});
    Add("masked_transformer", "sgd",
        nn::TransformerLayer(12, 2,
                             {.feedforward = 20,
                              .dropout = 0,
                              .activation = nn::Act::kGelu,
                              .norm_first = true,
                              .causal = true}),
        {tokens(), padding});
  }

  void AddLosses() {
    Add("cross_entropy", "adam",
        FunctionBlock([](TorchInputs x) { return CrossEntropy(x[0], x[1]); }),
        {Normal({6, 4}), Labels({6}, 4)});
    Add("weighted_cross_entropy", "sgd", FunctionBlock([](TorchInputs x) {
          const NDArray weights = FromVector<float>(x[0].device(), {0.5, 1, 2, 3}, {4});
          return CrossEntropy(x[0], x[1], {.weights = weights, .ignored_label = 1});
        }),
        {Normal({3, 4, 5}), Labels({3, 5}, 4)});
    Add("unreduced_cross_entropy", "adamw", FunctionBlock([](TorchInputs x) {
          return CrossEntropy(x[0], x[1], {.reduction = Reduction::kNone});
        }),
        {Normal({6, 4}), Labels({6}, 4)});
    Add("smoothed_cross_entropy", "sgd", FunctionBlock([](TorchInputs x) {
          const NDArray weights = FromVector<float>(x[0].device(), {0.5, 1, 2, 3}, {4});
          return CrossEntropy(x[0], x[1],
                              {.weights = weights, .ignored_label = 1, .label_smoothing = 0.2});
        }),
        {Normal({3, 4, 5}), Labels({3, 5}, 4)});
    Add("binary_cross_entropy", "sgd",
        FunctionBlock([](TorchInputs x) { return BinaryCrossEntropy(x[0], x[1]); }),
        {Normal({6, 2}), RandomUniform(device_, {6, 2})});
    Add("mean_squared_error", "adam",
        FunctionBlock([](TorchInputs x) { return MeanSquaredError(x[0], x[1]); }),
        {Normal({6, 2}), Normal({6, 2})});
    Add("l1", "rmsprop", FunctionBlock([](TorchInputs x) { return L1Loss(x[0], x[1]); }),
        {Normal({6, 2}), Normal({6, 2})});
    Add("huber", "adamw", FunctionBlock([](TorchInputs x) { return HuberLoss(x[0], x[1], 0.7); }),
        {Normal({6, 2}), Normal({6, 2})});
  }

  Device device_;
  std::vector<TorchCase> cases_;
};

}  // namespace

std::vector<TorchCase> TorchCases(const Device& device) { return TorchCaseList(device).Take(); }

}  // namespace tally::testing
