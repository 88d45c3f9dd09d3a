// Trains a 784-256-128-10 net on Fashion-MNIST, then shows who owned the memory.

#include <tally/tally.h>

#include <string>

#include "absl/strings/str_format.h"
#include "examples/fashion_mnist_data.h"
#include "examples/progress.h"
#include "examples/run_example.h"

ABSL_FLAG(int, epochs, 5, "Passes over the training images");
ABSL_FLAG(std::string, report, "", "Where to write a profile of the first steps, as HTML");
ABSL_FLAG(int, threads, 0, "Threads to compute on; 0 is one for each core");

namespace {

using namespace tally;

// Images stay bytes until they are needed as rows of numbers from 0 to 1.
NDArray Pixels(const NDArray& images) {
  return Cast(Reshape(images, {-1, 28 * 28}), DType::kFloat32) / 255;
}

void Train() {
  const int epochs = Positive(FLAGS_epochs);
  Runtime runtime({.threads = absl::GetFlag(FLAGS_threads)});
  const Device device = ChosenDevice(runtime);
  const auto [images, labels] = LoadFashionMnist(device, "train");
  const auto [test_images, test_labels] = LoadFashionMnist(device, "t10k");

  nn::Sequential net("mlp");
  net.Add(nn::Dense(256, {.activation = nn::Act::kRelu}));
  net.Add(nn::Dense(128, {.activation = nn::Act::kRelu}));
  net.Add(nn::Dense(10));
  net.Initialize(device);
  nn::Adam optimizer(net.Parameters(), {.learning_rate = 2e-3});

  const io::Batches batches(images, labels, {.size = 128});
  int steps = 0;
  runtime.profiler().Start();
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const ProfilerScope scope("batch");
    Progress progress(epoch, epochs, batches.size());
    for (const auto& [x, y] : batches) {
      const Record record;
      const NDArray loss = CrossEntropy(net(Pixels(x)), y);
      loss.Backward();
      optimizer.Step();
      progress.Step(loss.Item<double>());
      if (++steps == 6) runtime.profiler().Stop();
    }
    optimizer.set_learning_rate(0.6 * optimizer.learning_rate());
  }
  const std::string table = runtime.profiler().Table(device);
  const std::string report = absl::GetFlag(FLAGS_report);
  if (!report.empty()) runtime.profiler().WriteHtml(report);

  const double accuracy = nn::Accuracy(net(Pixels(test_images)), test_labels);
  absl::PrintF("test accuracy %.4f\n\n%s", accuracy, table);
  if (!report.empty()) absl::PrintF("\nOpen %s for more.\n", report);
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "trains a small net on Fashion-MNIST", Train);
}
