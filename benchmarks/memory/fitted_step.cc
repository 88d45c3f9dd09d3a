// fitted_step NET [--budget MIB] [--keep_gradients=false] [--dry] [--explain]
//
// Trains one of five nets with AdamW, as a captured step that fits the budget. For each line that
// it reads, it takes a step and prints that step's seconds, the pool's peak and the resident peak,
// as JSON.

#include <tally/tally.h>

#include <chrono>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "benchmarks/memory/language_models.h"
#include "tally/profiler/process_memory.h"

ABSL_FLAG(int, budget, 0, "In MiB; 0 is none");
ABSL_FLAG(bool, keep_gradients, true, "As in CaptureOptions");
ABSL_FLAG(bool, dry, false, "Only traces and plans, so the first step's time is theirs");
ABSL_FLAG(int, depth, 64, "The layers of the net `dense`");
ABSL_FLAG(bool, explain, false, "Prints the graph at the end");

namespace tally::bench {
namespace {

struct Task {
  std::unique_ptr<nn::Block> net;
  Shape input;
  int64_t classes = 0;
  bool takes_words = false;
};

Task TransformerTask() {
  auto net = std::make_unique<nn::Sequential>("transformer");
  net->Add(nn::Embedding(kByteValues, 256));
  for (int layer = 0; layer < 8; ++layer)
    net->Add(nn::TransformerLayer(256, 4, {.feedforward = 1024}));
  net->Add(nn::Dense(kByteValues));
  return {std::move(net), {8, 256}, kByteValues, true};
}

Task ConvolutionalTask() {
  auto net = std::make_unique<nn::Sequential>("convolutional");
  for (int layer = 0; layer < 20; ++layer) {
    net->Add(nn::Conv2d(32, 3, {.padding = 1}));
    net->Add(nn::BatchNorm());
    net->Add(nn::Activation(nn::Act::kRelu));
  }
  net->Add(nn::GlobalAvgPool());
  net->Add(nn::Flatten());
  net->Add(nn::Dense(10));
  return {std::move(net), {64, 3, 32, 32}, 10};
}

Task DenseTask() {
  auto net = std::make_unique<nn::Sequential>("dense");
  for (int layer = 0; layer < absl::GetFlag(FLAGS_depth); ++layer) {
    net->Add(nn::Dense(256, {.activation = nn::Act::kRelu}));
    net->Add(nn::Dropout(0.1));
  }
  net->Add(nn::Dense(10));
  return {std::move(net), {2048, 256}, 10};
}

Task TaskCalled(const std::string& name) {
  if (name == "transformer") return TransformerTask();
  if (name == "decoder")
    return {std::make_unique<Decoder>(DecoderSizes()), {8, 256}, DecoderSizes().words, true};
  if (name == "convolutional") return ConvolutionalTask();
  if (name == "recurrent")
    return {std::make_unique<RecurrentModel>(), {1000, 32}, kByteValues, true};
  if (name == "dense") return DenseTask();
  throw InvalidArgument("name a net: transformer, decoder, convolutional, recurrent or dense");
}

void TakeSteps(const Task& task) {
  Runtime runtime({.threads = 2,
                   .memory_budget = static_cast<size_t>(absl::GetFlag(FLAGS_budget)) << 20,
                   .dry_run = absl::GetFlag(FLAGS_dry)});
  const Device cpu = runtime.cpu();
  task.net->Initialize(cpu);
  nn::AdamW optimizer(task.net->Parameters());
  const auto step = Capture(
      [&](const NDArray& x, const NDArray& labels) {
        const Record record;
        const NDArray loss = CrossEntropy(Reshape((*task.net)(x), {-1, task.classes}), labels);
        loss.Backward();
        optimizer.Step();
        return loss;
      },
      {.fit = true, .keep_gradients = absl::GetFlag(FLAGS_keep_gradients)});
  const NDArray x = task.takes_words ? RandomInt(cpu, task.input, 0, task.classes)
                                     : RandomNormal(cpu, task.input);
  const NDArray labels = RandomInt(
      cpu, {task.takes_words ? task.input.num_elements() : task.input[0]}, 0, task.classes);

  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    const NDArray loss = step(x, labels);
    runtime.WaitAll();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::cout << absl::StrFormat(R"({"seconds":%g,"peak":%d,"resident":%d,"loss":%.9g})",
                                 seconds.count(), cpu.memory().peak_bytes,
                                 internal::ProcessMemory::Measure().peak_resident,
                                 runtime.dry_run() ? 0 : loss.Item<double>())
              << '\n'
              << std::flush;
  }
  if (absl::GetFlag(FLAGS_explain)) std::cout << step.GraphText();
}

}  // namespace
}  // namespace tally::bench

int main(int argc, char** argv) try {
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  tally::bench::TakeSteps(tally::bench::TaskCalled(arguments.size() == 2 ? arguments[1] : ""));
} catch (const std::exception& error) {
  std::cerr << "fitted_step: " << error.what() << '\n';
  return 1;
}
