// Trains a 784-256-128-10 net on Fashion-MNIST, then shows who owned the memory.

#include <tally/tally.h>

#include <filesystem>
#include <iostream>
#include <string>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_format.h"
#include "examples/choose_device.h"
#include "examples/progress.h"

ABSL_FLAG(std::string, data, "/usr/share/datasets/fashion-mnist", "The folder of the IDX files");
ABSL_FLAG(std::string, device, "cpu", kDeviceHelp);
ABSL_FLAG(int, epochs, 5, "Passes over the training images");
ABSL_FLAG(int, threads, 0, "Threads to compute on; 0 is one for each core");

namespace {

using namespace tally;

// Images stay bytes until they are needed as rows of numbers from 0 to 1.
NDArray Pixels(const NDArray& images) {
  return Cast(Reshape(images, {-1, 28 * 28}), DType::kFloat32) / 255;
}

void Train(const std::filesystem::path& data, int epochs, int threads) {
  Runtime runtime({.threads = threads});
  const Device device = ChooseDevice(runtime, absl::GetFlag(FLAGS_device));
  const auto load = [&](const char* file) {
    const ProfilerScope scope("data");
    return io::Load(device, data / file).at("0");
  };
  const NDArray images = load("train-images-idx3-ubyte.gz");
  const NDArray labels = load("train-labels-idx1-ubyte.gz");
  const NDArray test_images = load("t10k-images-idx3-ubyte.gz");
  const NDArray test_labels = load("t10k-labels-idx1-ubyte.gz");

  nn::Sequential net("mlp");
  net.Add(nn::Dense(256, {.activation = nn::Act::kRelu}));
  net.Add(nn::Dense(128, {.activation = nn::Act::kRelu}));
  net.Add(nn::Dense(10));
  net.Initialize(device);
  nn::Adam optimizer(net.Parameters(), {.learning_rate = 2e-3});

  const io::Batches batches(images, labels, {.size = 128});
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const ProfilerScope scope("batch");
    Progress progress(epoch, epochs, batches.size());
    for (const auto& [x, y] : batches) {
      const Record record;
      const NDArray loss = CrossEntropy(net(Pixels(x)), y);
      loss.Backward();
      optimizer.Step();
      progress.Step(loss.Item<double>());
    }
    optimizer.set_learning_rate(0.6 * optimizer.learning_rate());
  }
  const std::string table = runtime.profiler().Table(device);

  const double accuracy = nn::Accuracy(net(Pixels(test_images)), test_labels);
  absl::PrintF("test accuracy %.4f\n\n%s", accuracy, table);
}

}  // namespace

int main(int argc, char** argv) try {
  absl::SetProgramUsageMessage("trains a small net on Fashion-MNIST");
  if (absl::ParseCommandLine(argc, argv).size() > 1) {
    throw InvalidArgument("the only arguments are --data, --device, --epochs and --threads");
  }
  if (absl::GetFlag(FLAGS_epochs) < 1) throw InvalidArgument("--epochs must be at least 1");
  Train(absl::GetFlag(FLAGS_data), absl::GetFlag(FLAGS_epochs), absl::GetFlag(FLAGS_threads));
} catch (const Error& error) {
  std::cerr << "fashion_mnist: " << error.what() << '\n';
  return 1;
}
