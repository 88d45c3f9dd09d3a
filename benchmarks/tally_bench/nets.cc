#include "benchmarks/tally_bench/nets.h"

namespace tally::bench {
namespace {

constexpr int64_t kVocabulary = 256;
constexpr nn::DenseOptions kRelu = {.activation = nn::Act::kRelu};
constexpr nn::DenseOptions kTanh = {.activation = nn::Act::kTanh};

void AddNormalizedConvolution(nn::Sequential& net, int64_t channels, int kernel, int stride) {
  net.Add(nn::Conv2d(channels, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}));
  net.Add(nn::BatchNorm());
}

// With a stride of one it keeps the shape, and the shortcut is empty.
class Residual : public nn::Block {
 public:
  Residual(int64_t channels, int stride)
      : Block("residual"),
        body_(AddChild("body", nn::Sequential())),
        shortcut_(AddChild("shortcut", nn::Sequential())) {
    AddNormalizedConvolution(body_, channels, 3, stride);
    body_.Add(nn::Activation(nn::Act::kRelu));
    AddNormalizedConvolution(body_, channels, 3, 1);
    if (stride != 1) AddNormalizedConvolution(shortcut_, channels, 1, stride);
  }

 private:
  NDArray Forward(const NDArray& x) override { return Relu(body_(x) + shortcut_(x)); }

  nn::Sequential& body_;
  nn::Sequential& shortcut_;
};

class AddPositions : public nn::Block {
 public:
  explicit AddPositions(const Shape& shape)
      : Block("positions"), weight_(AddParameter("weight", shape, nn::Normal(0, 0.02))) {}

 private:
  NDArray Forward(const NDArray& x) override { return x + weight_.value(); }

  nn::Parameter weight_;
};

class JoinLeadingAxes : public nn::Block {
 public:
  JoinLeadingAxes() : Block("rows") {}

 private:
  NDArray Forward(const NDArray& x) override { return Reshape(x, {-1, x.shape()[-1]}); }
};

}  // namespace

nn::Sequential GluonMlp(Sizes sizes) {
  nn::Sequential net;
  net.Add(nn::Dense(sizes.Width(128), kTanh));
  net.Add(nn::Dropout(0.5));
  net.Add(nn::Dense(sizes.Width(64), kTanh));
  net.Add(nn::Dense(32, kRelu));
  return net;
}

nn::Sequential MnistMlp(Sizes sizes) {
  nn::Sequential net;
  net.Add(nn::Dense(sizes.Width(256), kRelu));
  net.Add(nn::Dense(sizes.Width(128), kRelu));
  net.Add(nn::Dense(10));
  return net;
}

nn::Sequential WideMlp(Sizes sizes) {
  nn::Sequential net;
  net.Add(nn::Dense(sizes.Width(1024), kRelu));
  net.Add(nn::Dense(sizes.Width(1024), kRelu));
  net.Add(nn::Dense(10));
  return net;
}

nn::Sequential LeNet(Sizes sizes) {
  nn::Sequential net;
  net.Add(nn::Conv2d(sizes.Width(6), 5, {.padding = 2}));
  net.Add(nn::Activation(nn::Act::kRelu));
  net.Add(nn::MaxPool2d(2));
  net.Add(nn::Conv2d(sizes.Width(16), 5));
  net.Add(nn::Activation(nn::Act::kRelu));
  net.Add(nn::MaxPool2d(2));
  net.Add(nn::Flatten());
  net.Add(nn::Dense(sizes.Width(120), kRelu));
  net.Add(nn::Dense(sizes.Width(84), kRelu));
  net.Add(nn::Dense(10));
  return net;
}

nn::Sequential ResNet8(Sizes sizes) {
  nn::Sequential net;
  AddNormalizedConvolution(net, sizes.Width(16), 3, 1);
  net.Add(nn::Activation(nn::Act::kRelu));
  net.Add(Residual(sizes.Width(16), 1));
  net.Add(Residual(sizes.Width(32), 2));
  net.Add(Residual(sizes.Width(64), 2));
  net.Add(nn::GlobalAvgPool());
  net.Add(nn::Flatten());
  net.Add(nn::Dense(10));
  return net;
}

nn::Sequential LstmNet(Sizes sizes) {
  nn::Sequential net;
  net.Add(nn::Embedding(kVocabulary, sizes.Width(128)));
  net.Add(nn::Lstm(sizes.Width(256)));
  net.Add(JoinLeadingAxes());
  net.Add(nn::Dense(kVocabulary));
  return net;
}

nn::Sequential TransformerNet(Sizes sizes) {
  const int64_t width = 4 * sizes.Width(32);
  nn::Sequential net;
  net.Add(nn::Embedding(kVocabulary, width));
  net.Add(AddPositions({64, width}));
  for (int i = 0; i < 2; ++i) {
    net.Add(nn::TransformerLayer(width, 4,
                                 {.feedforward = sizes.Width(512),
                                  .dropout = 0,
                                  .activation = nn::Act::kGelu,
                                  .norm_first = true,
                                  .causal = true}));
  }
  net.Add(nn::LayerNorm());
  net.Add(JoinLeadingAxes());
  net.Add(nn::Dense(kVocabulary));
  return net;
}

}  // namespace tally::bench
