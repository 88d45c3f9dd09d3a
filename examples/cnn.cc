// Trains a convolutional net on Fashion-MNIST, with each step captured.

#include <tally/tally.h>

#include <string>

#include "absl/strings/str_format.h"
#include "examples/fashion_mnist_data.h"
#include "examples/progress.h"
#include "examples/run_example.h"

ABSL_FLAG(int, batch, 64, "Images in a step");
ABSL_FLAG(int, epochs, 4, "Passes over the training images");
ABSL_FLAG(std::string, save, "", "Where to write the trained weights, as safetensors");
ABSL_FLAG(int, threads, 0, "Threads to compute on; 0 is one for each core");

namespace {

using namespace tally;

NDArray Pixels(const NDArray& images) {
  return Cast(Reshape(images, {-1, 1, 28, 28}), DType::kFloat32) / 255;
}

nn::Sequential Cnn() {
  nn::Sequential net("cnn");
  for (const int channels : {16, 32}) {
    net.Add(nn::Conv2d(channels, 3, {.padding = 1, .bias = false}));
    net.Add(nn::BatchNorm());
    net.Add(nn::Activation(nn::Act::kRelu));
    net.Add(nn::MaxPool2d(2));
  }
  net.Add(nn::Flatten());
  net.Add(nn::Dense(128, {.activation = nn::Act::kRelu}));
  net.Add(nn::Dense(10));
  return net;
}

void Train() {
  const int epochs = Positive(FLAGS_epochs);
  const int batch = Positive(FLAGS_batch);
  Runtime runtime({.threads = absl::GetFlag(FLAGS_threads)});
  const Device device = ChosenDevice(runtime);
  const auto [images, labels] = LoadFashionMnist(device, "train");
  const auto [test_images, test_labels] = LoadFashionMnist(device, "t10k");

  nn::Sequential net = Cnn();
  net.Initialize(device);
  absl::PrintF("%s\n", net.Summary(Pixels(Slice(images, 0, 0, 1))));
  nn::Adam optimizer(net.Parameters());
  const auto step = Capture([&](const NDArray& x, const NDArray& y) {
    const Record record;
    const NDArray loss = CrossEntropy(net(Pixels(x)), y);
    loss.Backward();
    optimizer.Step();
    return loss;
  });

  const io::Batches batches(images, labels, {.size = batch});
  const nn::Schedule schedule = nn::CosineDecay(2e-3, epochs * batches.size());
  int64_t steps = 0;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const ProfilerScope scope("batch");
    Progress progress(epoch, epochs, batches.size());
    for (const auto& [x, y] : batches) {
      optimizer.set_learning_rate(schedule(steps++));
      progress.Step(step(x, y).Item<double>());
    }
  }
  const std::string table = runtime.profiler().Table(device);
  if (const std::string path = absl::GetFlag(FLAGS_save); !path.empty()) net.Save(path);

  std::vector<NDArray> scores;
  for (const auto& [x] : io::Batches({test_images}, {.size = batch, .shuffle = false})) {
    scores.push_back(net(Pixels(x)));
  }
  absl::PrintF("test accuracy %.4f\n\n%s", nn::Accuracy(Concat(scores, 0), test_labels), table);
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "trains a convolutional net on Fashion-MNIST", Train);
}
