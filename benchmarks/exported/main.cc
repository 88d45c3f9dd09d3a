// exported_models FOLDER [TASK] [FLAGS]
//
// Compares the models of export_published.py with PyTorch's answers, and two of them with the same
// nets written by hand. With a task (resnet18, minilm, token or tuning), it is instead Tally's side
// of that race in benchmarks/compare.

#include <tally/tally.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "benchmarks/exported/turns.h"
#include "benchmarks/memory/language_models.h"

namespace {

using namespace tally;

double Largest(const NDArray& x) { return Max(Abs(x)).Item<double>(); }

void CompareWithPyTorch(const std::filesystem::path& path) {
  Runtime runtime;
  nn::ExportedModule net(path);
  net.Initialize(runtime.cpu());
  const auto answers =
      io::Load(runtime.cpu(), std::filesystem::path(path).replace_extension("answers"));
  std::vector<NDArray> inputs;
  for (const nn::ExportedInput& input : net.inputs()) inputs.push_back(answers.at(input.name));
  const Record record;
  const NDArray y = net(inputs).front();
  y.Backward(answers.at("head"));
  double largest = 0;
  double error = 0;
  for (const auto& [key, parameter] : net.Parameters()) {
    const auto expected = answers.find("grad/" + key);
    if (expected == answers.end()) continue;
    largest = std::max(largest, Largest(expected->second));
    error = std::max(error, Largest(parameter.grad() - expected->second));
  }
  absl::PrintF("%-10s outputs of up to %.3g differ by %.1e, gradients by %.1e of the largest\n",
               path.stem().string(), Largest(y), Largest(y - answers.at("y")), error / largest);
}

nn::Sequential NormedConvolution(int64_t channels, int64_t kernel, int64_t stride) {
  nn::Sequential layers;
  layers.Add(
      nn::Conv2d(channels, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}));
  nn::BatchNorm& norm = layers.Add(nn::BatchNorm());
  // It keeps its running statistics, as the model that was exported in evaluation mode does.
  norm.Freeze();
  for (const nn::NamedParameter& member : norm.Parameters()) member.parameter.Unfreeze();
  return layers;
}

class BasicBlock : public nn::Block {
 public:
  BasicBlock(int64_t channels, int64_t stride)
      : Block("block"),
        first_(AddChild("first", NormedConvolution(channels, 3, stride))),
        second_(AddChild("second", NormedConvolution(channels, 3, 1))),
        shortcut_(AddChild(
            "shortcut", stride == 1 ? nn::Sequential() : NormedConvolution(channels, 1, stride))) {}

 private:
  NDArray Forward(const NDArray& x) override {
    NDArray branch = second_(Relu(first_(x)));
    return Relu(std::move(branch) + shortcut_(x));
  }

  Block& first_;
  Block& second_;
  Block& shortcut_;
};

std::unique_ptr<nn::Block> ResNet18() {
  auto net = std::make_unique<nn::Sequential>();
  net->Add(NormedConvolution(64, 7, 2));
  net->Add(nn::Activation(nn::Act::kRelu));
  net->Add(nn::MaxPool2d(3, {.stride = 2, .padding = 1}));
  for (const int64_t channels : {64, 128, 256, 512}) {
    net->Add(BasicBlock(channels, channels == 64 ? 1 : 2));
    net->Add(BasicBlock(channels, 1));
  }
  net->Add(nn::AdaptiveAvgPool2d(1));
  net->Add(nn::Flatten());
  net->Add(nn::Dense(1000));
  return net;
}

// A net that takes training steps on one batch, in a Runtime of its own.
class Trainee {
 public:
  Trainee(std::unique_ptr<nn::Block> net, const Shape& batch, bool captured)
      : net_(std::move(net)) {
    net_->Initialize(cpu_);
    const bool words = batch.rank() == 2;
    x_ = words ? RandomInt(cpu_, batch, 0, 1000) : RandomNormal(cpu_, batch);
    labels_ = RandomInt(cpu_, {words ? batch.num_elements() : batch[0]}, 0, 1000);
    step_ = [this] {
      const Record record;
      CrossEntropy(Reshape((*net_)(x_), {labels_.shape()[0], -1}), labels_).Backward();
      optimizer_.Step();
    };
    if (captured) step_ = Capture(step_);
    for (int warm = 0; warm < 2; ++warm) Seconds();
  }

  double Seconds() {
    const auto start = std::chrono::steady_clock::now();
    step_();
    runtime_.WaitAll();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  double peak_mib() const { return static_cast<double>(cpu_.memory().peak_bytes) / (1 << 20); }

 private:
  Runtime runtime_;
  Device cpu_ = runtime_.cpu();
  std::unique_ptr<nn::Block> net_;
  nn::Sgd optimizer_{net_->Parameters(), {.learning_rate = 1e-6}};
  NDArray x_;
  NDArray labels_;
  std::function<void()> step_;
};

void CompareWithHand(const std::filesystem::path& path, const Shape& batch,
                     const std::function<std::unique_ptr<nn::Block>()>& by_hand) {
  for (const bool captured : {false, true}) {
    Trainee exported(std::make_unique<nn::ExportedModule>(path), batch, captured);
    Trainee written(by_hand(), batch, captured);
    std::vector<double> ratios(7);
    for (double& ratio : ratios) ratio = exported.Seconds() / written.Seconds();
    std::ranges::sort(ratios);
    absl::PrintF("%-10s %-8s time %.2f (%.2f to %.2f), peak %.0f MiB against %.0f by hand\n",
                 path.stem().string(), captured ? "captured" : "eager", ratios[ratios.size() / 2],
                 ratios.front(), ratios.back(), exported.peak_mib(), written.peak_mib());
  }
}

void CompareAll(const std::filesystem::path& folder) {
  for (const char* file : {"resnet18.pt2", "distilgpt2.pt2", "minilm.pt2", "t5.pt2"})
    CompareWithPyTorch(folder / file);
  CompareWithHand(folder / "resnet18.pt2", {8, 3, 224, 224}, ResNet18);
  CompareWithHand(folder / "distilgpt2.pt2", {2, 256}, [] {
    return std::make_unique<bench::Decoder>(
        bench::DecoderSizes{.dropout = 0, .activation = nn::Act::kGeluTanh});
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<char*> words = absl::ParseCommandLine(argc, argv);
  if (words.size() == 2) {
    CompareAll(words[1]);
  } else if (words.size() == 3) {
    bench::TakeTurns(words[1], words[2]);
  } else {
    throw InvalidArgument(
        "give the folder of export_published.py, or that of prepare_race.py and a task");
  }
  return 0;
} catch (const Error& error) {
  std::cerr << "exported_models: " << error.what() << '\n';
  return 1;
}
